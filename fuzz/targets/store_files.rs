//! The segment, run and head parsers: `cargo fuzz run --sanitizer none store_files`.

#![no_main]

libfuzzer_sys::fuzz_target!(|edits: &[u8]| annal_embedded::edit_and_use(edits));
