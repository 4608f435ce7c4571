//! Personas that keep an identity across sandboxes, their shifts and teams, and the role templates
//! that they are hired from. `docs/workforce.md` describes each.
//!
//! ```no_run
#![doc = include_str!("../examples/shift.rs")]
//! ```

mod harness;
mod persona;
mod roles;
mod shift;
mod tally;
mod team;

use std::fs::File;
use std::sync::{Arc, Mutex};

use caged::Engine;
pub use caged_api::{
    Category, Guardrail, Harness, Kpi, KpiResult, Metric, Persona, PersonaSettings, PersonaStatus,
    Role, RoleDefinition, RoleSearch, Shift, ShiftStatus, Visibility,
};
use caged_common::{Result, Rows, Store, lock, lock_file};

use self::shift::Roster;
pub use self::shift::{PendingShift, ShiftBuilder, ShiftKey, StartedShift};

const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

/// The workforce of a state folder, as one member of an account sees it.
///
/// A persona or a role is named by its id or its name, and a shift by its id or `last`.
#[derive(Clone)]
pub struct Workforce {
    engine: Engine,
    shared: Arc<Shared>,
}

struct Shared {
    store: Store,
    roster: Roster,
    lock: Mutex<Option<File>>,
}

impl Workforce {
    /// Opens that of the engine's state folder, for the engine's member, and ends the shifts that a
    /// process left when it died. One process has it at a time, as shifts run in that process.
    pub async fn open(engine: &Engine) -> Result<Self> {
        let lock = lock_file(&engine.home().join("workforce.lock"), "has the workforce")?;
        let store = Store::open(engine.home(), "workforce.db", &MIGRATIONS)?;
        store.transact(roles::ship).await?;
        let shared = Shared { store, roster: Roster::default(), lock: Some(lock).into() };
        let workforce = Self { engine: engine.clone(), shared: shared.into() };
        workforce.end_orphans().await.map(|()| workforce)
    }

    /// The same, for another engine's member. An account shares its personas and roles. A member
    /// finds their own shifts, and an owner everyone's.
    #[must_use]
    pub fn acting_as(&self, engine: &Engine) -> Self {
        Self { engine: engine.clone(), shared: Arc::clone(&self.shared) }
    }

    /// Ends every account's shifts as interrupted, starts no more, and lets another process open it.
    pub async fn close(&self) {
        self.shared.roster.close().await;
        lock(&self.shared.lock).take();
    }

    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Rows<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        self.shared.store.transact(move |rows| work(&this, rows)).await
    }
}
