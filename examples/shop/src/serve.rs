//! Runs the shop's page, with Annal's console beside it in the same process.

use std::{
    env,
    io::{Write, stdout},
    path::Path,
};

use annal::Store;
use annal_server::{Options, Server};
use anyhow::{Context, Result};
use shop::{MailFolder, Shop};
use tokio::{net::TcpListener, signal::ctrl_c};

/// Each item's name, units and price in cents.
const OPENING_STOCK: [(&str, u32, u32); 3] =
    [("teapot", 3, 2450), ("cup", 12, 650), ("tea", 20, 890)];

pub async fn serve(folder: &Path) -> Result<()> {
    let store = Store::open(folder.join("store")).await?;
    let shop = Shop::open(&store, MailFolder(folder.join("mail"))).await?;
    for (item, units, price_cents) in OPENING_STOCK {
        shop.restock(&format!("opening-{item}"), item, units, price_cents).await?;
    }

    let address = env::var("SHOP_LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = TcpListener::bind(&address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    let listen = env::var("ANNAL_LISTEN").unwrap_or_else(|_| Options::default().listen);
    let console = Server::bind(store.clone(), Options { listen, ..Options::default() }).await?;
    let page = shop::web::router(&store, shop).await?;
    writeln!(stdout(), "The shop: http://{}", listener.local_addr()?)?;
    writeln!(stdout(), "Its console: {}", console.url())?;

    let page = tokio::spawn(axum::serve(listener, page).into_future());
    console.run(async { _ = ctrl_c().await }).await;
    page.abort();
    Ok(store.close().await?)
}
