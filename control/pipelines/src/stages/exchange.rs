//! Moves a stage's declared inputs into its sandbox, and its outputs out.

use std::path::Path;

use caged::{Command, Error, FileKind, Process, Sandbox};
use caged_common::{Result, Tail};
use serde_json::Value;

use super::Job;
use crate::artifacts::Packed;
use crate::state::MAX_VALUE_KIB;

impl Job {
    pub(super) async fn bring_artifacts(&self, sandbox: &Sandbox) -> Result<()> {
        for (name, folder) in &self.step().inputs.artifacts {
            let (run, wanted) = (self.run.origin.id.clone(), name.clone());
            let open =
                self.pipelines.transact(move |it, rows| it.open_artifact(rows, &run, &wanted));
            let mut archive = tokio::fs::File::from_std(open.await?);
            let what = format!("unpack the artifact {name} in {folder:?}");
            let make = sandbox.command("mkdir").args(["-p", "--", folder]);
            transfer(make, &what, async |_| Ok(())).await?;
            let unpack = sandbox.command("tar").args(["-xpf", "-"]).cwd(folder);
            transfer(unpack, &what, async |tar| {
                if let Some(mut input) = tar.stdin.take() {
                    // However the copy fails, tar finds its archive cut short and says so.
                    let _ = tokio::io::copy(&mut archive, &mut input).await;
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    pub(super) async fn pack_artifacts(&self, sandbox: &Sandbox) -> Result<Vec<Packed>> {
        let mut packed = Vec::new();
        for (name, path) in &self.step().outputs.artifacts {
            let (path, what) = (Path::new(path), format!("pack {path:?} as the artifact {name}"));
            let is_folder = sandbox.metadata(path).await?.kind == FileKind::Directory;
            let (folder, entry) = match path.parent().zip(path.file_name()) {
                Some((folder, file)) if !is_folder => (folder, Path::new(".").join(file)),
                _ => (path, ".".into()),
            };
            let pack = sandbox.command("tar").args(["-cf", "-"]).arg(entry).cwd(folder);
            let artifact = transfer(pack, &what, async |tar| {
                let archive = tar.stdout.take().expect("a new process has its streams");
                self.pipelines.receive_artifact(name, archive).await
            });
            packed.push(artifact.await?);
        }
        Ok(packed)
    }

    /// A file that is named `.json` holds JSON. Any other is text, without its last line break.
    pub(super) async fn read_values(&self, sandbox: &Sandbox) -> Result<Vec<(String, Value)>> {
        let mut values = Vec::new();
        for (key, path) in &self.step().outputs.state {
            let bytes = sandbox.read_file_up_to(path, MAX_VALUE_KIB << 10).await?;
            let value = if path.ends_with(".json") {
                serde_json::from_slice(&bytes).map_err(|error| format!("JSON ({error})"))
            } else {
                let text = str::from_utf8(&bytes).map_err(|_| "UTF-8".to_owned());
                text.map(|text| text.trim_end_matches(['\r', '\n']).into())
            };
            let wrong =
                |kind| Error::Invalid(format!("{path:?} is not {kind}; make it an artifact"));
            values.push((key.clone(), value.map_err(wrong)?));
        }
        Ok(values)
    }
}

/// Runs one of the guest's tools while `serve` feeds or drains it.
async fn transfer<T>(
    tool: Command<'_>,
    what: &str,
    serve: impl AsyncFnOnce(&mut Process) -> Result<T>,
) -> Result<T> {
    let (mut process, complaints) = (tool.for_transfer().spawn().await?, Tail::default());
    let stderr = process.stderr.take();
    let listen = async {
        complaints.fill(stderr).await;
        Ok(())
    };
    let (result, ()) = tokio::try_join!(serve(&mut process), listen)?;
    if !process.wait().await?.success() {
        return Err(Error::Invalid(format!("cannot {what}: {}", complaints.text().trim())));
    }
    Ok(result)
}
