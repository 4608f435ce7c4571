//! Starts a sandbox's services, and records those that fail.

use std::sync::Arc;

use caged_trust::Exemption;

use super::step::last_lines;
use crate::error::Result;
use crate::record::entry::{Entry, Fault};
use crate::sandbox::run::Run;
use crate::{Process, Sandbox, Source};

/// Runs the line `$2` with its output in a file, which what it leaves in the background can go on
/// writing to. After a failure, prints the end of that.
const LAUNCH: &str = r#"log="/tmp/$1.service.log"
sh -c "$2" </dev/null >"$log" 2>&1 || { code=$?; tail -n 50 "$log"; exit $code; }"#;

impl Sandbox {
    pub(in crate::sandbox) async fn start_services(&self, run: &Arc<Run>) -> Result<()> {
        for (name, line) in self.spec().services {
            let launch = self.shell(LAUNCH).args(["service", &name, &line]).merge_stderr();
            match launch.exempt(Exemption::Service).in_background().spawn_in(run).await {
                Ok(process) => drop(tokio::spawn(watch(Arc::clone(run), name, process))),
                // Its owner may be booting it just to mend this.
                Err(error) => run.link.check_alive().map(|()| {
                    let message = format!("the service {name} did not start: {error}");
                    run.log.push_fault(Source::Host, Fault::ServiceFailed, message);
                })?,
            }
        }
        Ok(())
    }
}

async fn watch(run: Arc<Run>, name: String, mut process: Process) {
    let console = Some(last_lines(&mut process, &|_| {}).await);
    if let Ok(status) = process.wait().await
        && !status.success()
        && !run.is_ending()
    {
        let message = format!("the service {name} ended with exit code {}", status.code());
        let entry = Entry::Error { code: Fault::ServiceFailed, message, console };
        run.log.push_unattended(Source::Guest, &entry, None);
    }
}
