//! Where a microVM's monitor runs: in this process, or in a jail. Every call blocks.

use std::time::Duration;

use caged_monitor::{Blueprint, Order, Remains};
use caged_vmm::{Host, Vm};

use super::jail::{Cell, Jailed};
use crate::error::{Error, Result};

pub enum Monitor {
    Embedded(Box<Vm>),
    Jailed(Jailed),
}

impl Monitor {
    pub fn start(blueprint: Blueprint, cell: Option<&Cell<'_>>) -> Result<Self> {
        let Some(cell) = cell else {
            let vm = blueprint.start(Host::default()).map_err(Error::monitor)?;
            return Ok(Self::Embedded(Box::new(vm)));
        };
        let jailed = Jailed::open(cell)?;
        jailed.start(blueprint).map(|()| Self::Jailed(jailed))
    }

    pub fn order(&self, order: Order) -> Result<()> {
        match self {
            Self::Embedded(vm) => order.carry_out(vm).map_err(Error::monitor),
            Self::Jailed(jailed) => jailed.order(order),
        }
    }

    pub fn remains(&self, patience: Duration) -> Remains {
        match self {
            Self::Embedded(vm) => Remains::of(vm, patience),
            Self::Jailed(jailed) => jailed.remains(patience),
        }
    }

    pub fn notices(&self) -> Vec<String> {
        match self {
            Self::Embedded(_) => Vec::new(),
            Self::Jailed(jailed) => jailed.notices(),
        }
    }

    pub fn stop(&self) {
        match self {
            Self::Embedded(vm) => vm.stop(),
            Self::Jailed(jailed) => jailed.stop(),
        }
    }
}
