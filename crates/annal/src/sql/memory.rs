//! A limit on each query's memory.
//!
//! SQLite's own limit is for the whole process, where one query could starve the store's cells
//! and read models. So its allocator is wrapped, and counts on the threads that run a query.

#![allow(unsafe_code, reason = "SQLite takes an allocator only through its C interface")]

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    mem, ptr,
    sync::OnceLock,
};

use rusqlite::{Error, Result, ffi};

thread_local! {
    /// The bytes that this thread's query may still take.
    static LEFT: Cell<Option<i64>> = const { Cell::new(None) };
    static MAY_OVERDRAW: Cell<bool> = const { Cell::new(false) };
}

/// Limits this thread until it is dropped.
pub(super) struct Limit(());

impl Limit {
    pub fn new(bytes: u64) -> Result<Self> {
        if INNER.get().is_none() {
            return Err(Error::ModuleError("cannot be given a memory limit here".into()));
        }
        // Capped, so that no refund overflows it.
        LEFT.set(Some(bytes.min(u64::MAX / 4).cast_signed()));
        Ok(Self(()))
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        LEFT.set(None);
        MAY_OVERDRAW.set(false);
    }
}

/// Memory outside SQLite that counts against the limit until this is dropped.
#[derive(Default)]
pub(super) struct Held(i64);

impl Held {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.0 += bytes as i64;
        spend(bytes as i64);
        refuse_overdraft()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        spend(-self.0);
    }
}

/// Runs `fetch`, which takes a value from SQLite, and only then looks at the limit: rusqlite
/// panics if an allocation fails there.
pub(super) fn fetch_value<T>(fetch: impl FnOnce() -> T) -> Result<T> {
    MAY_OVERDRAW.set(true);
    let value = fetch();
    MAY_OVERDRAW.set(false);
    refuse_overdraft().map(|()| value)
}

fn refuse_overdraft() -> Result<()> {
    match LEFT.get() {
        Some(..0) => Err(Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_NOMEM), None)),
        _ => Ok(()),
    }
}

fn spend(bytes: i64) {
    LEFT.set(LEFT.get().map(|left| left - bytes));
}

fn allows(bytes: c_int) -> bool {
    LEFT.get().is_none_or(|left| i64::from(bytes) <= left.max(0) || MAY_OVERDRAW.get())
}

/// SQLite's own allocator.
struct Allocator {
    allocate: unsafe extern "C" fn(c_int) -> *mut c_void,
    resize: unsafe extern "C" fn(*mut c_void, c_int) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    size: unsafe extern "C" fn(*mut c_void) -> c_int,
}

static INNER: OnceLock<Allocator> = OnceLock::new();

/// SQLite takes an allocator only before its first use, which may be the application's own. So
/// this runs as the program is loaded.
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static INSTALL: extern "C" fn() = install;

extern "C" fn install() {
    // SAFETY: all zeros are a valid set of methods, each call gets the pointer that its option
    // asks for, and no other thread runs yet. SQLite refuses both calls once it is in use.
    unsafe {
        let mut methods: ffi::sqlite3_mem_methods = mem::zeroed();
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_GETMALLOC, &raw mut methods);
        let (Some(allocate), Some(resize), Some(free), Some(size)) =
            (methods.xMalloc, methods.xRealloc, methods.xFree, methods.xSize)
        else {
            return;
        };
        methods.xMalloc = Some(counted_allocate);
        methods.xRealloc = Some(counted_resize);
        methods.xFree = Some(counted_free);
        if ffi::sqlite3_config(ffi::SQLITE_CONFIG_MALLOC, &raw const methods) == ffi::SQLITE_OK {
            _ = INNER.set(Allocator { allocate, resize, free, size });
        }
    }
}

unsafe extern "C" fn counted_allocate(bytes: c_int) -> *mut c_void {
    let Some(inner) = INNER.get().filter(|_| allows(bytes)) else { return ptr::null_mut() };
    // SAFETY: the argument is SQLite's, and only a block that exists is measured.
    unsafe {
        let block = (inner.allocate)(bytes);
        if !block.is_null() {
            spend((inner.size)(block).into());
        }
        block
    }
}

unsafe extern "C" fn counted_resize(old: *mut c_void, bytes: c_int) -> *mut c_void {
    let Some(inner) = INNER.get() else { return ptr::null_mut() };
    // SAFETY: SQLite passes a live block of this allocator, and keeps it if the answer is null.
    unsafe {
        let old_bytes = (inner.size)(old);
        let block =
            if allows(bytes - old_bytes) { (inner.resize)(old, bytes) } else { ptr::null_mut() };
        if !block.is_null() {
            spend(((inner.size)(block) - old_bytes).into());
        }
        block
    }
}

unsafe extern "C" fn counted_free(block: *mut c_void) {
    let Some(inner) = INNER.get() else { return };
    // SAFETY: SQLite passes a live block of this allocator.
    unsafe {
        spend((-(inner.size)(block)).into());
        (inner.free)(block);
    }
}
