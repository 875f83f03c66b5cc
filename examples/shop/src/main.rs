//! A tour of the shop on a temporary store, or its page.

mod serve;

use std::{
    fs,
    io::{Write, stdout},
    time::Duration,
};

use annal::{Consumer, Store};
use anyhow::Result;
use shop::{Basket, MailFolder, Shop, Status};

const CUSTOMER: &str = "customer@example.com";

#[tokio::main]
async fn main() -> Result<()> {
    match std::env::args_os().skip(1).collect::<Vec<_>>().as_slice() {
        [] => tour().await,
        [verb] if verb == "serve" => serve::serve(tempfile::tempdir()?.path()).await,
        [verb, folder] if verb == "serve" => serve::serve(folder.as_ref()).await,
        _ => anyhow::bail!("`shop` gives a tour, and `shop serve [FOLDER]` serves its page"),
    }
}

async fn tour() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (store, mail) =
        (Store::open(folder.path().join("store")).await?, folder.path().join("mail"));
    let shop = Shop::open(&store, MailFolder(mail.clone())).await?;
    let teapots = |units| Basket::from([("teapot".to_owned(), units)]);

    shop.restock("first", "teapot", 3, 2450).await?;
    show(&shop, "Three teapots arrive.").await?;

    shop.place_order("1", CUSTOMER, &teapots(1)).await?;
    show(&shop, "Order 1 reserves one.").await?;
    shop.pay("1").await?;
    show(&shop, "It is paid for.").await?;

    shop.place_order("2", CUSTOMER, &teapots(5)).await?;
    show(&shop, "Order 2 asks for five.").await?;

    shop.payment_window(Duration::from_secs(1)).place_order("3", CUSTOMER, &teapots(2)).await?;
    show(&shop, "Order 3 reserves the last two, and has a second to pay.").await?;
    let mut third = shop.orders().watch("3");
    while third.next().await?.is_none_or(|row| row.order.status == Status::Open) {}
    show(&shop, "The second passes.").await?;
    shop.pay("3").await?;
    show(&shop, "Its payment comes late.").await?;

    writeln!(stdout(), "The mail that was sent:")?;
    for file in fs::read_dir(mail)? {
        for line in fs::read_to_string(file?.path())?.lines() {
            writeln!(stdout(), "    {line}")?;
        }
    }
    shop.close().await;
    Ok(store.close().await?)
}

/// Waits for all that follows from the last command, and prints how things stand.
async fn show(shop: &Shop, what_happened: &str) -> Result<()> {
    Consumer::until_idle(&shop.consumers()).await?;
    writeln!(stdout(), "{what_happened}")?;
    writeln!(stdout(), "    teapots on the shelf: {}", shop.stock("teapot").await?.available)?;
    if let Some((id, newest)) = shop.my_orders(CUSTOMER, 0).await?.first() {
        let (status, payment) = (&newest.order.status, shop.payment(id).await?);
        writeln!(stdout(), "    order {id}: {status:?}, {payment:?}")?;
    }
    Ok(())
}
