//! Hires personas, changes them and lets them go.

use caged::{Autonomy, Engine, Error, Money};
use caged_api::{Guardrail, Harness, Kpi, Persona, PersonaSettings, PersonaStatus};
use caged_common::clock::{from_millis, now_millis};
use caged_common::ids::new_uuid;
use caged_common::{Json, Result, Rows, check, given};
use serde::{Deserialize, Serialize};

use crate::{Workforce, harness, tally, team};

const MAX_PERSONAS: i64 = 1000;
const MAX_KIB: usize = 64;

/// This is a stored format: only add to it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub id: String,
    pub account: String,
    pub member: String,
    pub name: String,
    pub job_title: String,
    pub status: PersonaStatus,
    pub harness: Harness,
    pub autonomy: Autonomy,
    pub budget: Option<Money>,
    pub tools: Vec<String>,
    pub guardrails: Vec<Guardrail>,
    pub kpis: Vec<Kpi>,
    /// The id and the version.
    pub role: Option<(String, u32)>,
    pub created: i64,
    pub updated: i64,
}

impl Profile {
    pub fn blank(engine: &Engine) -> Self {
        Self {
            id: new_uuid(),
            account: engine.account().into(),
            member: engine.member().into(),
            name: String::new(),
            job_title: String::new(),
            status: PersonaStatus::Active,
            harness: Harness::default(),
            autonomy: Autonomy::Probation,
            budget: None,
            tools: vec!["*".into()],
            guardrails: Vec::new(),
            kpis: Vec::new(),
            role: None,
            created: now_millis(),
            updated: 0,
        }
    }

    /// Changes what `new` gives, but for the manager.
    pub fn with(self, new: PersonaSettings) -> Result<Self> {
        Ok(Self {
            name: new.name.unwrap_or(self.name),
            job_title: new.job_title.unwrap_or(self.job_title),
            harness: new.harness.unwrap_or(self.harness),
            autonomy: given(new.autonomy).map_or(Ok(self.autonomy), |tier| tier.parse())?,
            budget: if new.budget.is_some() {
                check::money("budget", new.budget)?
            } else {
                self.budget
            },
            tools: new.tools.unwrap_or(self.tools),
            guardrails: new.guardrails.unwrap_or(self.guardrails),
            kpis: new.kpis.unwrap_or(self.kpis),
            ..self
        })
    }

    pub fn check(&self, engine: &Engine) -> Result<()> {
        check::size("it", self, MAX_KIB)?;
        check::name("a persona or a role", &self.name)?;
        check::line("the job_title", &self.job_title)?;
        harness::check(engine.sandbox(), &self.harness)?;
        harness::policy(&self.tools, &self.guardrails)?;
        self.kpis.iter().try_for_each(tally::check)
    }

    fn check_employed(&self) -> Result<()> {
        if self.status == PersonaStatus::Offboarded {
            let name = &self.name;
            return Err(Error::State(format!(
                "{name} is offboarded, which is final; hire another"
            )));
        }
        Ok(())
    }
}

impl Workforce {
    /// Hires a persona. It needs a name and a job title.
    pub async fn hire(&self, settings: PersonaSettings) -> Result<Persona> {
        self.transact(|this, rows| this.enrol(rows, Profile::blank(&this.engine), settings)).await
    }

    /// The account's personas, the oldest first.
    pub async fn personas(&self, offboarded_too: bool) -> Result<Vec<Persona>> {
        self.transact(move |this, rows| {
            let sql = "SELECT document FROM personas WHERE account = ? AND (? OR name NOTNULL) ORDER BY rowid";
            let all = rows.documents(sql, (this.engine.account(), offboarded_too))?;
            all.into_iter().map(|profile| this.view(rows, profile)).collect()
        })
        .await
    }

    /// Finds one. By its id, it may be offboarded.
    pub async fn persona(&self, which: &str) -> Result<Persona> {
        let which = which.to_owned();
        self.transact(move |this, rows| this.view(rows, this.profile(rows, &which)?)).await
    }

    /// Changes what `settings` gives. A new tier holds at once, and the rest from the next shift.
    pub async fn change(&self, which: &str, settings: PersonaSettings) -> Result<Persona> {
        let (this, which) = (self.clone(), which.to_owned());
        // A caller who leaves must not leave a demotion half done.
        let change = tokio::spawn(async move {
            let _turn = this.shared.roster.turn.lock().await;
            let tier = given(settings.autonomy.as_deref()).map(str::parse).transpose()?;
            let persona =
                this.with_own(&which, |this, rows, old| this.store(rows, old, settings)).await?;
            if let Some(tier) = tier {
                this.shared.roster.set_tier(&persona.id, tier).await;
            }
            Ok(persona)
        });
        change.await.map_err(|error| Error::Record(error.into()))?
    }

    /// Ends its shifts, and lets it start none until it is resumed.
    pub async fn pause(&self, which: &str) -> Result<Persona> {
        self.set_status(which, PersonaStatus::Paused).await
    }

    /// Lets it work again.
    pub async fn resume(&self, which: &str) -> Result<Persona> {
        self.set_status(which, PersonaStatus::Active).await
    }

    /// Ends its shifts, and its work for good. Its reports move up to its manager, and its history stays.
    pub async fn offboard(&self, which: &str) -> Result<Persona> {
        self.set_status(which, PersonaStatus::Offboarded).await
    }

    async fn set_status(&self, which: &str, status: PersonaStatus) -> Result<Persona> {
        let change = move |this: &Self, rows: &Rows<'_>, old| {
            let new = Profile { status, ..old };
            if status == PersonaStatus::Offboarded {
                team::leave(rows, &new.id)?;
            }
            if status != PersonaStatus::Active {
                this.shared.roster.dismiss(rows, &new.id, format!("its persona was {status}"));
            }
            // It is not checked again: a rule that has become stricter must not keep it at work.
            write(rows, new)
        };
        let id = self.with_own(which, change).await?.id;
        self.shared.roster.wait_for_dismissed(&id).await;
        self.persona(&id).await
    }

    async fn with_own(
        &self,
        which: &str,
        change: impl FnOnce(&Self, &Rows<'_>, Profile) -> Result<Profile> + Send + 'static,
    ) -> Result<Persona> {
        let which = which.to_owned();
        self.transact(move |this, rows| {
            let profile = this.profile(rows, &which)?;
            check::may_change(&this.engine, &profile.member, "a persona")?;
            profile.check_employed()?;
            this.view(rows, change(this, rows, profile)?)
        })
        .await
    }

    pub(crate) fn enrol(
        &self,
        rows: &Rows<'_>,
        new: Profile,
        settings: PersonaSettings,
    ) -> Result<Persona> {
        let sql = "SELECT count(name) FROM personas WHERE account = ?";
        if rows.number(sql, [self.engine.account()])? >= MAX_PERSONAS {
            return Err(Error::Invalid(format!("there are {MAX_PERSONAS} personas; offboard one")));
        }
        self.view(rows, self.store(rows, new, settings)?)
    }

    fn store(
        &self,
        rows: &Rows<'_>,
        old: Profile,
        mut settings: PersonaSettings,
    ) -> Result<Profile> {
        let manager = settings.manager.take();
        let new = old.with(settings)?;
        new.check(&self.engine)?;
        if self.profile(rows, &new.name).is_ok_and(|namesake| namesake.id != new.id) {
            return Err(Error::State(format!(
                "a persona is already named {}; choose another name",
                new.name
            )));
        }
        let new = write(rows, new)?;
        if let Some(manager) = manager {
            let manager =
                given(Some(manager)).map(|which| self.profile(rows, &which)).transpose()?;
            manager.iter().try_for_each(Profile::check_employed)?;
            team::set_manager(rows, &new, manager.as_ref())?;
        }
        Ok(new)
    }

    pub(crate) fn profile(&self, rows: &Rows<'_>, which: &str) -> Result<Profile> {
        let sql = "SELECT document FROM personas WHERE account = ?1 AND (id = ?2 OR name = ?2)";
        rows.documents(sql, [self.engine.account(), which])?.pop().ok_or_else(|| {
            Error::NotFound(format!("there is no persona {which:?}; see `caged persona list`"))
        })
    }

    pub(crate) fn view(&self, rows: &Rows<'_>, profile: Profile) -> Result<Persona> {
        let ended = tally::of_persona(rows, &profile.id)?;
        let so_far = self.shared.roster.tallies(&profile.id);
        let all = || ended.iter().chain(&so_far);
        let sql = "SELECT count(*) FROM shifts WHERE persona = ?";
        let (role_id, role_version) = profile.role.unzip();
        Ok(Persona {
            manager_id: team::manager_of(rows, &profile.id)?,
            shift_count: rows.number(sql, [&profile.id])?.try_into().unwrap_or(0),
            cost: all().map(|it| it.cost).sum::<Money>().as_dollars(),
            trust_score: tally::mean_trust(all()),
            trust_lowest: all().filter_map(|it| it.trust_lowest).min(),
            kpis: profile.kpis.into_iter().map(|kpi| tally::measure(kpi, &ended)).collect(),
            tier_enforced: harness::enforces_tier(&profile.harness),
            id: profile.id,
            account_id: profile.account,
            member_id: profile.member,
            name: profile.name,
            job_title: profile.job_title,
            status: profile.status,
            harness: profile.harness,
            autonomy: profile.autonomy.to_string(),
            budget: profile.budget.map(Money::as_dollars),
            tools: profile.tools,
            guardrails: profile.guardrails,
            role_id,
            role_version,
            created_at: from_millis(profile.created),
            updated_at: from_millis(profile.updated),
        })
    }
}

fn write(rows: &Rows<'_>, profile: Profile) -> Result<Profile> {
    let profile = Profile { updated: now_millis(), ..profile };
    let name = (profile.status != PersonaStatus::Offboarded).then_some(&profile.name);
    let sql = "INSERT INTO personas VALUES (?1, ?2, ?3, NULL, ?4)
        ON CONFLICT (id) DO UPDATE SET name = ?3, document = ?4";
    rows.execute(sql, (&profile.id, &profile.account, name, Json(&profile))).map(|_| profile)
}
