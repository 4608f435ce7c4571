//! Describes a shift, and admits it.

use std::sync::Arc;
use std::time::Duration;

use caged::{Error, Money, PendingSandbox, Sandbox, SandboxBuilder, SandboxInfo};
use caged_api::{PersonaStatus, Shift, ShiftStatus};
use caged_common::clock::{from_millis, millis, now_millis};
use caged_common::ids::{fingerprint, new_secret, new_uuid};
use caged_common::{Json, Result, Rows, set};
use tokio::sync::oneshot;

use super::ShiftKey;
use super::roster::Post;
use super::work::Work;
use crate::persona::Profile;
use crate::{Workforce, harness, tally};

const USUAL_LIFETIME: Duration = Duration::from_hours(8);
const MAX_LIFETIME: Duration = Duration::from_hours(30 * 24);
const MAX_TASK: usize = 60 << 10;

/// The settings of a new shift.
#[must_use]
pub struct ShiftBuilder {
    workforce: Workforce,
    profile: Profile,
    /// What no shift of the persona has spent or holds.
    funds: Option<Money>,
    sandbox: SandboxBuilder,
    task: Option<String>,
    lifetime: Duration,
}

/// A shift whose sandbox is declared. Dropping it leaves no trace of either.
#[must_use]
pub struct PendingShift {
    settings: ShiftBuilder,
    sandbox: PendingSandbox,
}

/// A shift that has begun.
#[non_exhaustive]
pub struct StartedShift {
    /// How it stands.
    pub shift: Shift,
    /// Its sandbox, which is stopped at its end, and keeps its files until it is destroyed.
    pub sandbox: Sandbox,
    /// Its credential, which is never stored. See [`Workforce::key_holder`].
    pub secret: String,
    /// What that stands for.
    pub key: ShiftKey,
}

impl Workforce {
    /// Describes a shift of an active persona, in `sandbox` with its harness's settings on top.
    pub async fn new_shift(&self, persona: &str, sandbox: SandboxBuilder) -> Result<ShiftBuilder> {
        let which = persona.to_owned();
        let read = self.transact(move |this, rows| {
            let profile = this.profile(rows, &which)?;
            Ok((funds(rows, &profile)?, profile))
        });
        let (funds, profile) = read.await?;
        let (workforce, sandbox) = (self.clone(), harness::equip(sandbox, &profile.harness)?);
        Ok(ShiftBuilder {
            workforce,
            profile,
            funds,
            sandbox,
            task: None,
            lifetime: USUAL_LIFETIME,
        })
    }
}

impl ShiftBuilder {
    /// What its harness is to do. The shift ends when that exits. Without one, none is launched.
    pub fn task(self, task: impl Into<String>) -> Self {
        Self { task: Some(task.into()), ..self }
    }

    /// How long it lasts at most, up to 30 days. The default is 8 hours.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// Changes its sandbox's settings. The persona's tier, tools, guardrails and budget still hold.
    pub fn sandbox<E>(
        self,
        change: impl FnOnce(SandboxBuilder) -> Result<SandboxBuilder, E>,
    ) -> Result<Self, E> {
        Ok(Self { sandbox: change(self.sandbox)?, ..self })
    }

    /// Begins it: [`Self::declare`], then [`PendingShift::start`].
    pub async fn start(self) -> Result<StartedShift> {
        self.declare().await?.start().await
    }

    /// Checks the settings, and declares its sandbox. This part is quick.
    pub async fn declare(self) -> Result<PendingShift> {
        self.check()?;
        let Profile { autonomy, tools, guardrails, .. } = &self.profile;
        let new =
            self.sandbox.clone().autonomy(*autonomy).policy(&harness::policy(tools, guardrails)?);
        let new = set(new.persistent(true), self.funds, SandboxBuilder::budget_at_most);
        Ok(PendingShift { sandbox: new.declare().await?, settings: self })
    }

    fn check(&self) -> Result<()> {
        let Profile { name, harness, .. } = &self.profile;
        Err(Error::Invalid(match &self.task {
            _ if self.lifetime.is_zero() || self.lifetime > MAX_LIFETIME => {
                "a shift lasts from 1 second to 30 days".into()
            }
            Some(task)
                if task.trim().is_empty() || task.len() > MAX_TASK || task.contains('\0') =>
            {
                format!("give the task as text of up to {} KiB", MAX_TASK >> 10)
            }
            Some(_) if harness.agent.is_none() && harness.command.is_none() => {
                format!(
                    "{name} has nothing to do a task with; give its harness an agent or a command"
                )
            }
            _ => return Ok(()),
        }))
    }
}

impl PendingShift {
    /// Its sandbox's id and settings.
    pub fn sandbox_info(&self) -> SandboxInfo {
        self.sandbox.info()
    }

    /// Boots its sandbox, and launches its harness. If the future is dropped first, the shift ends.
    pub async fn start(self) -> Result<StartedShift> {
        let ShiftBuilder { workforce, profile, task, lifetime, .. } = self.settings;
        let (info, now, secret) = (self.sandbox.info(), now_millis(), new_secret("caged_shk_"));
        let key = ShiftKey {
            shift_id: new_uuid(),
            account: info.account.clone(),
            member: info.member.clone(),
            sandbox_id: info.id.clone(),
            created: now,
            expires: now + millis(lifetime),
        };
        let tier_enforced = task.is_none() || harness::enforces_tier(&profile.harness);
        let unenforced = (!tier_enforced).then(|| {
            format!(
                "the tier {} is not enforced, as this harness keeps tools of its own, which do not pass \
                 the gate; the sandbox, its network rules, its budget and the record still hold",
                profile.autonomy
            )
        });
        let shift = Shift {
            id: key.shift_id.clone(),
            persona_id: profile.id.clone(),
            member_id: info.member,
            sandbox_id: info.id,
            session_id: None,
            status: ShiftStatus::Active,
            reason: None,
            task,
            autonomy: profile.autonomy.to_string(),
            tier_enforced,
            notices: unenforced.into_iter().chain(info.notices).collect(),
            exit_code: None,
            output: None,
            cost: None,
            trust_score: None,
            started_at: from_millis(now),
            expires_at: from_millis(key.expires),
            ended_at: None,
        };
        let (sandbox, output, ending, is_over) = Default::default();
        let (key_hash, persona) = (fingerprint(&secret), profile.id.clone());
        let post = Arc::new(Post {
            key: key.clone(),
            key_hash,
            persona,
            sandbox,
            output,
            ending,
            is_over,
        });

        let (started, answer) = oneshot::channel();
        tokio::spawn(Work { workforce, profile, shift, post }.run(self.sandbox, started));
        let (shift, sandbox) = answer.await.map_err(|error| Error::Record(error.into()))??;
        Ok(StartedShift { shift, sandbox, secret, key })
    }
}

/// Stores a new shift, unless its persona or that one's money has changed since it was described.
pub fn admit(
    rows: &Rows<'_>,
    then: &Profile,
    now: &Profile,
    shift: &Shift,
    budget: Option<Money>,
) -> Result<()> {
    let funds = funds(rows, now)?;
    if now != then || funds.is_some() && budget > funds {
        return Err(Error::State(format!(
            "{} has just changed, or begun another shift; try again",
            now.name
        )));
    }
    let sql = "INSERT INTO shifts VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)";
    let held = budget.unwrap_or_default().picos().cast_signed();
    let Shift { id, member_id, sandbox_id, .. } = shift;
    rows.execute(sql, (id, &now.id, &now.account, member_id, sandbox_id, held, Json(shift)))
        .map(drop)
}

/// What a persona that can work may spend on another shift.
fn funds(rows: &Rows<'_>, profile: &Profile) -> Result<Option<Money>> {
    let Profile { id, name, status, budget, .. } = profile;
    match status {
        PersonaStatus::Active => {}
        PersonaStatus::Paused => {
            return Err(Error::State(format!(
                "{name} is paused; see `caged persona resume {name}`"
            )));
        }
        PersonaStatus::Offboarded => {
            return Err(Error::State(format!("{name} is offboarded; hire another")));
        }
    }
    let Some(budget) = *budget else { return Ok(None) };
    let spent: Money = tally::of_persona(rows, id)?.iter().map(|it| it.cost).sum();
    let held =
        rows.column::<i64>("SELECT held FROM shifts WHERE persona = ? AND ended ISNULL", [id])?;
    let held: Money = held.into_iter().map(|picos| Money::from_picos(picos.unsigned_abs())).sum();
    match budget.saturating_sub(spent + held) {
        Money::ZERO if spent >= budget => Err(Error::OverBudget(format!(
            "{name} has spent {spent:.6} of {budget}; raise that with `caged persona set {name} --budget`"
        ))),
        Money::ZERO => Err(Error::OverBudget(format!(
            "{name}'s shifts hold all that is left of its {budget}; end one, or give each a --budget"
        ))),
        funds => Ok(Some(funds)),
    }
}
