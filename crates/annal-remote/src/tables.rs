//! A server's cells and keys.

use annal_core::{Cell, CellWrite, Cells, Durability, KeyStore, Result, Timestamp};
use async_trait::async_trait;

use crate::{
    client::{Client, Effort},
    wire::{GetCells, ListCells, Now, PurgeKeys, Table, WriteCells},
};

#[async_trait]
impl Cells for Client {
    async fn get(&self, table: Durability, key: &str) -> Result<Option<Cell>> {
        let call = GetCells { table: Table::Cells(table), keys: vec![key.to_owned()] };
        Ok(self.call(&call).await?.pop().flatten())
    }

    async fn list(
        &self,
        table: Durability,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<Cell>> {
        let table = Table::Cells(table);
        self.call(&ListCells { table, prefix: prefix.into(), after: after.into(), limit }).await
    }

    async fn write(&self, table: Durability, writes: Vec<CellWrite>) -> Result<u64> {
        self.call(&WriteCells { table: Table::Cells(table), writes }).await
    }

    async fn now(&self) -> Result<Timestamp> {
        self.call(&Now).await
    }
}

#[async_trait]
impl KeyStore for Client {
    async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Cell>>> {
        self.call(&GetCells { table: Table::Keys, keys }).await
    }

    async fn list(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<Cell>> {
        let table = Table::Keys;
        self.call(&ListCells { table, prefix: prefix.into(), after: after.into(), limit }).await
    }

    async fn write(&self, writes: Vec<CellWrite>) -> Result<u64> {
        self.call(&WriteCells { table: Table::Keys, writes }).await
    }

    async fn purge(&self) -> Result<()> {
        self.call_with(&PurgeKeys, Effort { is_idempotent: true, ..Effort::USUAL }).await
    }
}
