use std::sync::Arc;

use annal_core::{Backend, Clock, conformance::Harness};
use annal_embedded::{Embedded, Options};

struct InFolder(tempfile::TempDir);

#[async_trait::async_trait]
impl Harness for InFolder {
    async fn open(&self, clock: Arc<dyn Clock>) -> Arc<dyn Backend> {
        let mut options = Options::default();
        options.clock = clock;
        Arc::new(Embedded::open(self.0.path(), options).await.unwrap())
    }
}

annal_core::conformance_suite!(InFolder(tempfile::tempdir().unwrap()));
