//! The shop example under a steady load, through its page's requests.

mod customers;
mod sample;
mod verdict;

use std::{
    fs::{self, File},
    mem,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use annal::{Consumer, HandlerError, Query, Selection, Store};
use anyhow::{Result, ensure};
use shop::{Mail, Mailer, Shop, Status};
use tokio::{net::TcpListener, task::JoinSet, time};

use self::sample::Sample;
use crate::http::Http;

const SAMPLES: u32 = 1800;
const LINES: u32 = 30;
const PAYMENT_WINDOW: Duration = Duration::from_secs(1);
/// Past this many customers at once, the load waits for the shop.
const CROWD: usize = 16;

#[derive(clap::Args)]
pub struct Soak {
    /// An empty folder for the store. Make it TMPDIR too, so that temporary files are counted
    folder: PathBuf,
    #[arg(long, default_value_t = 36_000)]
    orders: u32,
    /// Orders a second
    #[arg(long, default_value = "20")]
    rate: std::num::NonZeroU32,
    /// The store's caches. They must be full within a third of the run, or they pass for a leak
    #[arg(long, default_value_t = 256)]
    cache_kib: u64,
    /// Leaks with each order, to show that the verdict can be a failure
    #[arg(long)]
    leak: bool,
}

/// Counts mails.
struct Postbox(Arc<AtomicU64>);

impl Mailer for Postbox {
    async fn send(&self, _: Mail) -> Result<(), HandlerError> {
        self.0.fetch_add(1, Relaxed);
        Ok(())
    }
}

fn leak(path: &Path) -> Result<()> {
    let bytes = vec![1; 128 << 10];
    fs::write(path, &bytes)?;
    mem::forget((File::open(path)?, bytes));
    Ok(())
}

impl Soak {
    pub async fn run(self) -> Result<()> {
        let store = Store::open(self.folder.join("store")).await?;
        store.set_cache_bytes(self.cache_kib << 10);
        let sent = Arc::new(AtomicU64::new(0));
        let shop = Shop::open(&store, Postbox(sent.clone())).await?;
        let page = shop::web::router(&store, shop.payment_window(PAYMENT_WINDOW)).await?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let http = Http::new(&format!("http://{}", listener.local_addr()?));
        tokio::spawn(axum::serve(listener, page).into_future());

        let samples = self.trade(&store, &http).await?;
        self.check_the_books(&store, &shop, &sent).await?;
        let views = self.folder.join("store/views");
        let (kept, needed) = (databases_bytes(&views)?, self.rebuilt_bytes(&store, &shop).await?);
        let findings = verdict::judge(&samples, kept, needed);
        findings.iter().for_each(|finding| println!("{finding}"));
        ensure!(findings.iter().all(verdict::Finding::passes), "the soak failed");
        println!("passed: {} orders, {} events", self.orders, store.head().await?.position);
        Ok(store.close().await?)
    }

    async fn trade(&self, store: &Store, http: &Http) -> Result<Vec<Sample>> {
        customers::restock(http, 0).await?;
        let every = self.orders.div_ceil(SAMPLES).max(2);
        // Reserved, so that the samples are no leak themselves.
        let mut samples = Vec::with_capacity(SAMPLES as usize + 1);
        let (mut crowd, began) = (JoinSet::new(), time::Instant::now());
        let mut clock = time::interval(Duration::from_secs(1) / self.rate.get());
        clock.set_missed_tick_behavior(time::MissedTickBehavior::Delay);
        println!("seconds   orders {}", Sample::HEADING);
        for order in 1..=self.orders {
            clock.tick().await;
            while let Some(served) = match crowd.len() < CROWD {
                true => crowd.try_join_next(),
                false => crowd.join_next().await,
            } {
                served??;
            }
            if order % every == 0 {
                let sample = Sample::take(&self.folder, store.head().await?.position)?;
                if samples.len() % (self.orders / every).div_ceil(LINES) as usize == 0 {
                    println!("{:7} {order:8} {sample}", began.elapsed().as_secs());
                }
                samples.push(sample);
            }
            if self.leak {
                leak(&self.folder.join(order.to_string()))?;
            }
            crowd.spawn(customers::order(http.clone(), order));
        }
        crowd.join_all().await.into_iter().collect::<Result<()>>()?;
        Ok(samples)
    }

    /// A shop that has stopped working would be flat too.
    async fn check_the_books(&self, store: &Store, shop: &Shop, sent: &AtomicU64) -> Result<()> {
        let ends = Query::types(["OrderConfirmed", "OrderCancelled"]);
        let all_ended = store.read(ends).follow().limit(self.orders.into()).collect();
        time::timeout(Duration::from_secs(120), all_ended).await??;
        Consumer::until_idle(&shop.consumers()).await?;
        let rows = shop.orders().list(Selection::all()).await?;
        let with = |status| rows.iter().filter(|(_, row)| row.order.status == status).count();
        let (confirmed, open, sent) =
            (with(Status::Confirmed), with(Status::Open), sent.load(Relaxed));
        ensure!(
            rows.len() == self.orders as usize
                && open == 0
                && confirmed > 0
                && sent == confirmed as u64,
            "{} rows, {open} open, {confirmed} confirmed and {sent} mails",
            rows.len()
        );
        Ok(())
    }

    /// What the views rightly take: their size when they are built afresh from the same log.
    async fn rebuilt_bytes(&self, store: &Store, shop: &Shop) -> Result<u64> {
        shop.close().await;
        let folder = self.folder.join("rebuilt");
        let sink = annal::SqliteSink::open(folder.join("orders.sqlite")).await?;
        let view = store.view_in::<shop::MyOrder>(sink).await?;
        view.timeout(Duration::from_secs(300)).catch_up().await?;
        databases_bytes(&folder)
    }
}

/// The size of the SQLite databases in a folder, with the pages that are still in their WALs.
fn databases_bytes(folder: &Path) -> Result<u64> {
    let mut total = 0;
    for file in fs::read_dir(folder)? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "sqlite") {
            let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
            let database = annal::rusqlite::Connection::open(path)?;
            total += database.query_row(size, [], |row| row.get::<_, i64>(0))? as u64;
        }
    }
    Ok(total)
}
