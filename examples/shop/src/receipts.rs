//! A mail for each confirmed order.

use std::{fs, io::Write, path::PathBuf, sync::Arc};

use annal::{Consumer, Delivery, HandlerError, Query, Reactor, Start, Store, Uuid};

use crate::OrderEvent;

/// One message to a customer.
#[derive(Clone, Debug, PartialEq)]
pub struct Mail {
    /// The same each time that this mail is offered, so that a repeat can be dropped.
    pub key: Uuid,
    /// The address.
    pub to: String,
    /// The message.
    pub text: String,
}

/// Something that gets mail to customers.
pub trait Mailer: Send + Sync + 'static {
    /// Sends it. After an error or a crash, the same mail is offered again.
    fn send(&self, mail: Mail) -> impl Future<Output = Result<(), HandlerError>> + Send;
}

/// Leaves each mail in this folder as `KEY.eml`, so that a repeat replaces the first.
pub struct MailFolder(pub PathBuf);

impl Mailer for MailFolder {
    async fn send(&self, Mail { key, to, text }: Mail) -> Result<(), HandlerError> {
        let folder = self.0.clone();
        let write = move || {
            fs::create_dir_all(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            write!(draft, "To: {to}\r\nSubject: Your receipt\r\n\r\n{text}\r\n")?;
            draft.as_file().sync_all()?;
            draft.persist(folder.join(format!("{key}.eml")))?;
            fs::File::open(folder)?.sync_all()
        };
        Ok(tokio::task::spawn_blocking(write).await??)
    }
}

/// Starts from now, so a mailer that is added to an old store leaves past customers alone.
pub(crate) async fn start(store: &Store, mailer: impl Mailer) -> annal::Result<Consumer> {
    let mailer = Arc::new(mailer);
    let send = move |event: OrderEvent, delivery: Delivery| {
        let mailer = mailer.clone();
        async move {
            let OrderEvent::OrderConfirmed { customer, cents } = event else { return Ok(()) };
            let order = delivery.event().stream();
            let text =
                format!("Thank you for {order}. You paid {}.{:02}.", cents / 100, cents % 100);
            mailer.send(Mail { key: delivery.key(), to: customer, text }).await
        }
    };
    Reactor::new("receipts", Query::types(["OrderConfirmed"]), Start::Now).start(store, send).await
}
