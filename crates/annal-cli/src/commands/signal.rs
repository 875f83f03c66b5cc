//! Being told to stop.

use crate::failure::Outcome;

/// Waits for SIGTERM or Ctrl-C. It listens from now on, so that one just after the start is not missed.
#[cfg(unix)]
pub fn stop_signal() -> Outcome<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    use crate::failure::Failure;

    let listen = |kind| {
        signal(kind).map_err(|cause| Failure::Failed(format!("cannot listen for signals: {cause}")))
    };
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop_signal() -> Outcome<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
