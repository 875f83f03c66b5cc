//! Memory for the index's large, short-lived tables, which goes back to the system when it is freed.
//!
//! Once glibc's allocator has freed a large block, it serves such blocks from each thread's heap
//! and keeps them there. In the soak, that tripled the resident memory over three tails.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::{alloc::Layout, ptr::NonNull};

use allocator_api2::alloc::{AllocError, Allocator, Global};
use memmap2::MmapMut;

const LARGE_BYTES: usize = 64 << 10;
const SMALLEST_PAGE_BYTES: usize = 4 << 10;

pub(crate) type PagedVec<T> = allocator_api2::vec::Vec<T, Pages>;

/// Gives each large block a mapping of its own, whose handle is kept just after the block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pages;

fn is_mapped(layout: Layout) -> bool {
    layout.size() >= LARGE_BYTES && layout.align() <= SMALLEST_PAGE_BYTES
}

// SAFETY: a mapping starts on a page and stays where it is until its handle is dropped. A block
// is exactly as large as was asked, so it is freed with the size that it was made with.
unsafe impl Allocator for Pages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        if !is_mapped(layout) {
            return Global.allocate(layout);
        }
        let size_bytes = layout.size() + size_of::<MmapMut>();
        let mut mapping = MmapMut::map_anon(size_bytes).map_err(|_| AllocError)?;
        let start = NonNull::from(&mut *mapping).cast::<u8>();
        // SAFETY: the mapping has room for its handle there.
        unsafe { start.add(layout.size()).cast().write_unaligned(mapping) };
        Ok(NonNull::slice_from_raw_parts(start, layout.size()))
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is from `allocate`, with this layout, and is freed only once.
        unsafe {
            match is_mapped(layout) {
                true => drop(start.add(layout.size()).cast::<MmapMut>().read_unaligned()),
                false => Global.deallocate(start, layout),
            }
        }
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    fn is_in_a_mapping(address: usize) -> bool {
        let ranges = std::fs::read_to_string("/proc/self/maps").unwrap();
        let mut ranges = ranges.lines().map(|line| line.split([' ', '-']));
        ranges.any(|mut range| {
            let mut bound = || usize::from_str_radix(range.next().unwrap(), 16).unwrap();
            (bound()..bound()).contains(&address)
        })
    }

    #[test]
    fn a_table_keeps_its_items_as_it_grows_and_leaves_the_process_when_it_is_dropped() {
        for _ in 0..3 {
            let mut table = PagedVec::new_in(Pages);
            (0..1_000_000_u64).for_each(|number| table.push(number));
            assert!(table.iter().copied().eq(0..1_000_000));
            let address = table.as_ptr().addr();
            assert!(is_in_a_mapping(address));
            drop(table);
            assert!(!is_in_a_mapping(address));
        }
    }
}
