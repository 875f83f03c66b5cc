//! A progress bar on standard error, if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// It is wiped when dropped, so that messages start on a clean line.
pub struct Progress(pub ProgressBar);

impl Progress {
    /// A count of events, out of `total` if that is known.
    pub fn events(total: Option<u64>) -> Self {
        match total {
            Some(total) => Self::styled(
                ProgressBar::new(total),
                "{wide_bar} {human_pos}/{human_len} events, {eta} left",
            ),
            None => Self::styled(
                ProgressBar::no_length(),
                "{spinner} {human_pos} events read, {elapsed}",
            ),
        }
    }

    /// The bytes of a file that have been read.
    pub fn bytes() -> Self {
        Self::styled(ProgressBar::no_length(), "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")
    }

    fn styled(bar: ProgressBar, template: &str) -> Self {
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style);
        }
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
