//! Telling this build of the program from every other.

use std::sync::LazyLock;

use annal_core::Mark;

/// The linker's build id, which is a hash of all the code. Without one, only this process is sure
/// to be this build.
pub(crate) fn id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| match buildid::build_id() {
        Some(id) if !id.is_empty() => blake3::hash(id).to_string(),
        _ => {
            tracing::warn!(
                "unversioned snapshots and read models will not outlive this process: link with -Wl,--build-id"
            );
            Mark::random().to_string()
        }
    });
    &ID
}
