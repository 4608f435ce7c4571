//! What a new sandbox takes from a snapshot, or from the sandbox that it is a fork of.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use crate::error::{Error, Result};
use crate::machine::check_restorable;
use crate::record::Scope;
use crate::sandbox::{SandboxBuilder, SandboxInfo, Spec};
use crate::snapshot::{Bundle, Kind, Manifest, Parent};
use crate::{Checkpoints, Engine, Isolation, SnapshotInfo};

pub struct Origin {
    /// The snapshot's, or the sandbox's.
    pub id: String,
    pub template: String,
    pub image: Option<String>,
    pub parent: Option<Parent>,
    bundle: Bundle,
    workdir: Option<PathBuf>,
    /// Why its memory is of no use to this release.
    fault: Option<String>,
}

impl Origin {
    pub fn of_sandbox(parent: Parent, bundle: Bundle) -> Self {
        let SandboxInfo { id, template, image, workdir, .. } = parent.info.clone();
        let (parent, workdir) = (Some(parent), Some(workdir));
        Self { id, template, image, parent, bundle, workdir, fault: None }
    }

    pub fn of_snapshot(info: SnapshotInfo, (manifest, bundle): (Manifest, Bundle)) -> Self {
        let SnapshotInfo { id, template, image, .. } = info;
        let fault = manifest.check_agent().err().map(|error| error.cause());
        let Manifest { parent, workdir, .. } = manifest;
        Self { id, template, image, parent, bundle, workdir, fault }
    }

    fn is_sandbox(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.info.id == self.id)
    }

    /// The parts that a sandbox with these settings starts from. It blocks.
    pub fn parts_for(&self, builder: &SandboxBuilder, info: &SandboxInfo) -> Result<Bundle> {
        let parent = self.parent.as_ref().filter(|_| self.bundle.has(Kind::Memory));
        let Some(parent) = parent.filter(|_| !builder.files_only) else {
            return Ok(self.bundle.only(&[Kind::Files]));
        };
        let (saved, spec) = (&parent.info, &parent.spec);
        let is_same_image = builder.template.as_ref() == Some(&self.template)
            && builder.packages.is_empty()
            && builder.agents.is_empty();
        let watched = |it: &Spec| {
            (it.sensitive_paths.clone(), it.summarised_folders.clone(), it.kernel.clone())
        };
        let differences = [
            (info.isolation != Isolation::Vm, "outside a microVM"),
            (info.size() != saved.size(), "with other processors, memory or disk"),
            (!is_same_image, "on another image"),
            (info.workdir != saved.workdir, "with another working folder"),
            (!info.mounts.is_empty(), "with mounts"),
            (watched(&builder.spec) != watched(spec), "with another kernel, or other recording"),
        ];
        let machine = self.bundle.machine();
        let cause = match differences.into_iter().find(|(differs, _)| *differs) {
            Some((_, how)) => Some(format!("its processes cannot run {how}")),
            None if self.is_sandbox() => None,
            None => self.fault.clone().or_else(|| {
                let whole = [Kind::Base, Kind::Disk].map(|kind| machine.open(kind).err());
                let fault = whole.into_iter().flatten().next();
                fault.or_else(|| check_restorable(&machine).err()).map(|error| error.cause())
            }),
        };
        cause.map_or(Ok(machine), |cause| {
            Err(Error::Snapshot(format!("{cause}; start from its files alone, with --files-only")))
        })
    }

    /// Has `info` go on from the parent's. It blocks.
    pub fn bequeath(&self, builder: &SandboxBuilder, info: &mut SandboxInfo) -> Result<()> {
        info.forked_from = Some(self.id.clone());
        let Some(Parent { info: parent, trust_score, trust_lowest, .. }) = &self.parent else {
            return Ok(());
        };
        (info.trust_score, info.trust_lowest) = (*trust_score, *trust_lowest);
        info.repo = info.repo.take().or_else(|| parent.repo.clone());
        let added = std::mem::replace(&mut info.agents, parent.agents.clone());
        info.agents.extend(added.into_iter().filter(|agent| !parent.agents.contains(agent)));
        if let Some(why) = parent.keeps_no_memory().filter(|_| self.is_sandbox()) {
            info.notices.push(format!("it has its parent's files but not its processes, as {why}"));
        }
        let now = builder.engine.state.record.store.sandbox(&Scope::default(), Some(&parent.id))?;
        let now = now.as_ref().unwrap_or(parent);
        // Going back in time must not undo a demotion.
        info.autonomy = builder.autonomy.unwrap_or(parent.autonomy.min(now.autonomy));
        if builder.budget.is_none() {
            info.budget = now.budget;
            info.shares_budget_of = info.budget.map(|_| parent.budget_root().to_owned());
        }
        Ok(())
    }

    /// Whether its parent's checkpoints held memory. A copy whose own cannot keeps their files.
    pub fn keeps_memory(&self) -> bool {
        self.parent.as_ref().is_some_and(|parent| parent.spec.checkpoints == Checkpoints::Memory)
    }

    /// The services that its memory holds.
    pub fn running_services(&self) -> impl Iterator<Item = &String> {
        let specs = self.parent.iter().map(|parent| &parent.spec);
        specs.filter(|spec| spec.setup_hosts.is_none()).flat_map(|spec| spec.services.keys())
    }
}

impl SandboxBuilder {
    pub(crate) fn from_origin(engine: Engine, origin: Origin) -> Self {
        let mut builder = Self::new(engine);
        (builder.template, builder.workdir) =
            (Some(origin.template.clone()), origin.workdir.clone());
        if let Some(Parent { info, mut spec, .. }) = origin.parent.clone() {
            builder.size = info.size();
            builder.defer_setup = spec.setup_hosts.is_some();
            spec.init_script = spec.init_script.filter(|_| builder.defer_setup);
            if info.member != builder.engine.member {
                // Those names would now be another member's secrets, who has not given them.
                spec.revoke(|_| true);
            }
            if origin.is_sandbox() {
                let left =
                    |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
                builder.lifetime = info.expires_at.map(left);
                builder.mounts = info.mounts;
            } else if !origin.bundle.has(Kind::Memory) {
                // Files run on any kernel, and in either isolation.
                spec.kernel = None;
            }
            (builder.isolation, builder.network) = (info.isolation, Some(info.network));
            (builder.idle_timeout, builder.on_budget) = (info.idle_timeout, info.on_budget);
            builder.spec = spec;
        }
        Self { origin: Some(Arc::new(origin)), ..builder }
    }
}
