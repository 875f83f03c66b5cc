//! One request for each thing that a backend does.

use annal_core::{
    Append, Cell, CellGuard, CellWrite, Checkpoint, Durability, Page, Read, Receipt, Replica,
    Result, TermCount, TermKind, TermList, Timestamp, Verification,
};

use super::{Wire, enums, structs};

/// The most names that one [`TermList`] call gives.
pub const TERMS_PER_CALL: usize = 10_000;

/// A request, with where it goes and what it gets.
pub trait Call: Wire + Send + Sync + 'static {
    /// Its path on the server.
    const PATH: &str;
    /// Whether it changes the store.
    const WRITES: bool;
    /// What it gets when it succeeds.
    type Answer: Wire + Send + Sync;
}

macro_rules! calls {
    ($($kind:ident $path:literal $call:ty => $answer:ty;)*) => {$(
        impl Call for $call {
            const PATH: &str = concat!("/v1/store/", $path);
            const WRITES: bool = calls!(@$kind);
            type Answer = $answer;
        }
    )*};
    (@reads) => { false };
    (@writes) => { true };
}

calls! {
    writes "append" Vec<Append> => Vec<Result<Receipt>>;
    writes "replicate" Replica => Checkpoint;
    reads "read" Read => Page;
    reads "terms" TermList => Vec<TermCount>;
    reads "head" Head => Checkpoint;
    reads "wait" Wait => bool;
    reads "verify" Verify => Verification;
    reads "now" Now => Timestamp;
    reads "cells/get" GetCells => Vec<Option<Cell>>;
    reads "cells/list" ListCells => Vec<Cell>;
    writes "cells/write" WriteCells => u64;
    writes "keys/purge" PurgeKeys => ();
}

/// Asks for the log's last event.
pub struct Head;

/// Waits a while for the head to pass this position, and says whether it has.
pub struct Wait(pub u64);

/// Asks for everything that is stored to be checked.
pub struct Verify;

/// Asks for the backend's time.
pub struct Now;

/// Has the traces of destroyed keys cleared from the key store.
pub struct PurgeKeys;

/// Where cells are kept.
#[derive(Clone, Copy)]
pub enum Table {
    /// One of the two tables of cells.
    Cells(Durability),
    /// The key store.
    Keys,
}

/// Asks for cells by their keys.
pub struct GetCells {
    /// Where they are.
    pub table: Table,
    /// Their keys.
    pub keys: Vec<String>,
}

/// Asks for cells in the order of their keys.
pub struct ListCells {
    /// Where they are.
    pub table: Table,
    /// What their keys begin with.
    pub prefix: String,
    /// What their keys come after.
    pub after: String,
    /// At most this many.
    pub limit: usize,
}

/// Changes cells, all or none.
pub struct WriteCells {
    /// Where they are.
    pub table: Table,
    /// The changes.
    pub writes: Vec<CellWrite>,
}

structs! {
    Head {}
    Wait { 0 }
    Verify {}
    Now {}
    PurgeKeys {}
    GetCells { table, keys }
    ListCells { table, prefix, after, limit }
    WriteCells { table, writes }
    Cell { key, value, revision }
    CellWrite { key, guard, value }
    TermList { kind, prefix, after, limit }
    TermCount { name, count }
    Verification { events, damage, notices }
}

enums! {
    Table {
        0 => Cells { 0: durability },
        1 => Keys {},
    }
    Durability {
        0 => Durable {},
        1 => Disposable {},
    }
    CellGuard {
        0 => Any {},
        1 => Absent {},
        2 => Revision { 0: revision },
    }
    TermKind {
        0 => Stream {},
        1 => Category {},
        2 => Type {},
    }
}
