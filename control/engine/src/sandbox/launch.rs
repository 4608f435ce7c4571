//! Starts a sandbox's machine: by booting it, or by restoring one. Every call blocks.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use caged_images::Image;
use caged_protocol::{Interface, Settings};

use super::saving::forget_suspension;
use super::{Mount, SandboxInfo, Spec};
use crate::Isolation;
use crate::engine::State;
use crate::error::Result;
use crate::guest::Link;
use crate::home::SandboxFolder;
use crate::machine::{
    Cell, ContainerMachine, ContainerPlan, Layers, Machine, Template, VmMachine, VmPlan,
    blank_disk, mount_tag,
};
use crate::network::Tls;
use crate::progress::Reporter;
use crate::snapshot::{Bundle, Kind};

/// A template's, until it becomes a sandbox.
const NO_NAME: &str = "caged";

/// What a guest starts from. Any parts are in its own folder.
pub enum Start {
    /// Its image alone. Unless it is to be `cold`, a microVM is restored from a template.
    New { cold: bool },
    /// The disk that an earlier boot left.
    Disk,
    /// That disk, and this memory.
    Suspended(Bundle),
    /// Another microVM's memory and disk.
    Saved(Bundle),
}

/// What its agent is to be told.
pub enum Greeting {
    /// All its settings. With a `template`, it is then to be saved as that.
    Booted { settings: Box<Settings>, template: Option<Template> },
    /// Only who it is now. It may have come from a `template`.
    Restored { template: Option<Template> },
}

pub struct Started {
    pub machine: Box<dyn Machine>,
    pub greeting: Greeting,
    pub notices: Vec<String>,
    /// When all that had to be built was there.
    pub began: Instant,
}

pub struct Site<'a> {
    pub state: &'a State,
    pub info: &'a SandboxInfo,
    pub spec: &'a Spec,
    pub folder: &'a SandboxFolder,
    pub image: &'a Image,
    pub interface: Option<Interface>,
    pub tls: &'a Tls,
    pub progress: &'a Reporter,
}

impl Site<'_> {
    pub fn start(&self, start: Start, socket: UnixStream, link: Arc<Link>) -> Result<Started> {
        self.info.mounts.iter().try_for_each(Mount::check_unmoved)?;
        if self.info.isolation != Isolation::Vm {
            let plan = ContainerPlan::prepare(self.state, self.interface.is_some(), self.image)?;
            let began = Instant::now();
            let container = ContainerMachine::start(&plan, self.info, self.folder, socket, link)?;
            let greeting = self.booted(self.settings(matches!(start, Start::New { .. })), None);
            let notices = container.notices().collect();
            return Ok(Started { machine: Box::new(container), greeting, notices, began });
        }
        let (folder, jail) = (self.folder.guest_files(), self.folder.jail());
        let cell = Cell { name: &self.info.id, folder: &jail, size: self.info.size() };
        let cell = self.state.has_jail()?.then_some(cell);
        let plan = VmPlan { image: self.image, folder, socket, link, cell };
        let (restored, mut began) = (Greeting::Restored { template: None }, Instant::now());
        let (machine, greeting) = match start {
            Start::Saved(saved) => (restore(plan, &saved)?, restored),
            Start::Suspended(memory) => {
                let disk = Layers::find(folder)?;
                forget_suspension(folder)?;
                (plan.restore(memory, disk)?, restored)
            }
            Start::Disk => {
                let (kernel, mut disk) = (self.kernel()?, Layers::find(folder)?);
                disk.compact()?;
                began = Instant::now();
                let machine = plan.boot(&kernel, self.info.size(), disk, &self.info.mounts)?;
                (machine, self.booted(self.settings(false), None))
            }
            Start::New { cold } => {
                let kernel = self.kernel()?;
                let blank = blank_disk(self.state.home.path(), self.info.disk_gib)?;
                began = Instant::now();
                self.start_new(plan, [kernel, blank], cold || !self.info.mounts.is_empty())?
            }
        };
        Ok(Started { notices: machine.notices(), machine: Box::new(machine), greeting, began })
    }

    fn start_new(
        &self,
        plan: VmPlan<'_>,
        [kernel, blank]: [PathBuf; 2],
        cold: bool,
    ) -> Result<(VmMachine, Greeting)> {
        let (mut settings, size, mut to_make) = (self.settings(true), self.info.size(), None);
        if !cold {
            (settings.hostname, settings.is_template) = (NO_NAME.into(), true);
            let (home, machine) = (self.state.home.path(), (&*kernel, self.image, size));
            let template = Template::of(home, machine, &settings, self.tls.digest)?;
            if let Some(saved) = template.link_into(plan.folder) {
                let machine = restore(plan, &saved).inspect_err(|_| template.discard())?;
                return Ok((machine, Greeting::Restored { template: Some(template) }));
            }
            to_make = Some(template);
        }
        let disk = Layers::create(&blank, plan.folder)?;
        Ok((plan.boot(&kernel, size, disk, &self.info.mounts)?, self.booted(settings, to_make)))
    }

    fn kernel(&self) -> Result<PathBuf> {
        self.spec.kernel.clone().map_or_else(|| self.state.kernel(None, self.progress), Ok)
    }

    /// All but the roots, which are long, and the time.
    fn settings(&self, first_boot: bool) -> Settings {
        let Self { info, spec, .. } = self;
        // A clone wants an empty folder, and brings the working one with it.
        let workdir = if info.repo.is_some() { info.workspace() } else { &info.workdir };
        let mount = |(index, mount): (usize, &Mount)| caged_protocol::Mount {
            tag: mount_tag(index),
            path: mount.guest.clone().into(),
            read_only: mount.read_only,
        };
        let shared = info.mounts.iter().filter(|_| info.isolation == Isolation::Vm);
        Settings {
            hostname: info.hostname(),
            workdir: workdir.into(),
            user: spec.user.clone(),
            first_boot,
            interface: self.interface,
            sensitive_paths: spec.sensitive_globs(&info.workdir),
            summarised_folders: spec.summarised_folders.clone(),
            mounts: shared.enumerate().map(mount).collect(),
            ..Settings::default()
        }
    }

    fn booted(&self, settings: Settings, template: Option<Template>) -> Greeting {
        let roots = self.tls.for_guest(self.info.installs_for.is_some());
        Greeting::Booted { settings: Box::new(Settings { roots, ..settings }), template }
    }
}

fn restore(plan: VmPlan<'_>, saved: &Bundle) -> Result<VmMachine> {
    let disk = Layers::over(saved.only(&[Kind::Base, Kind::Disk]))?;
    plan.restore(saved.only(&[Kind::Memory]), disk)
}
