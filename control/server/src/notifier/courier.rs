//! Works the outbox off. Each queue has one attempt under way at most, and waits for no other.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use caged::Engine;
use caged_api::Delivery;
use caged_common::clock::{millis, now_millis};
use caged_common::ids::new_id;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::outbox::{Failure, Parcel};
use super::{Channel, Notice, Result, Severity, formats, http, insert};
use crate::Member;
use crate::app::App;

/// For a whole attempt.
const PATIENCE: Duration = Duration::from_secs(20);

/// The longest sleep, as a timer stands still while the host is suspended. Also the pause after the
/// database failed, so that a receiver is not sent the same thing without end.
const NAP: Duration = Duration::from_secs(30);

/// So that nobody floods a stranger's mailbox through the operator's relay.
const TESTS_A_MINUTE: u32 = 10;

pub async fn deliver(app: &App) -> Infallible {
    let (mut attempts, mut busy) = (FuturesUnordered::new(), HashSet::new());
    loop {
        let heads = app.notifier.heads().unwrap_or_else(|error| {
            tracing::error!(%error, "cannot read the outbox");
            Vec::new()
        });
        let (mut wait, now) = (NAP, now_millis());
        for parcel in heads {
            if parcel.due > now {
                wait = wait.min(Duration::from_millis(parcel.due.abs_diff(now)));
            } else if busy.insert((parcel.account.clone(), parcel.channel)) {
                attempts.push(attempt_and_settle(app, parcel));
            }
        }
        tokio::select! {
            Some(Parcel { account, channel, .. }) = attempts.next() => {
                busy.remove(&(account, channel));
            }
            () = app.notifier.queued.notified() => {}
            () = sleep(wait) => {}
        }
    }
}

async fn attempt_and_settle(app: &App, parcel: Parcel) -> Parcel {
    let failure = attempt(app, &parcel).await.err();
    if let Err(error) = app.notifier.settle(&parcel, failure.as_ref()) {
        tracing::error!(%error, "cannot write to the outbox");
        sleep(NAP).await;
    }
    parcel
}

/// Tries each of the account's channels once, now. Returns `None` after too many tests.
pub async fn send_test(app: &App, by: &Member) -> Result<Option<Vec<Delivery>>> {
    let (notifier, account, now) = (&app.notifier, &by.account_id, now_millis());
    let message = format!("{} asked for it. Alerts will arrive the same way.", by.name);
    let notice = Notice::new("test", Severity::Info, "A test from Caged", &message);
    let channels = notifier.destinations(account)?.enabled;
    let notification = notifier.database.transact(|to| {
        let sql = "SELECT count(*) FROM notifications
            WHERE account = ? AND created > ? AND type = 'test'";
        let values = (account, now - millis(Duration::from_mins(1)));
        let is_allowed = to.query_one(sql, values, |row| row.get::<_, u32>(0))? < TESTS_A_MINUTE;
        let in_app = channels.contains(&Channel::InApp);
        Ok(is_allowed.then(|| insert(to, (account, None), &notice, in_app)).transpose()?)
    })?;
    let Some(notification) = notification else { return Ok(None) };

    let attempts = channels.into_iter().map(async |channel| {
        let (id, account, notice) = (new_id("dlv"), account.clone(), notice.clone());
        let parcel = Parcel { id, account, channel, notice, created: now, due: now, attempts: 0 };
        notifier.note_attempt(notification, &parcel, attempt(app, &parcel).await.err().as_ref())
    });
    let deliveries = join_all(attempts).await.into_iter().collect::<Result<Vec<_>>>()?;
    Ok(Some(deliveries.concat()))
}

/// It reads the address each time, so that a mended one also takes what has waited.
async fn attempt(app: &App, parcel: &Parcel) -> std::result::Result<(), Failure> {
    let destinations = app.notifier.destinations(&parcel.account).map_err(Failure::for_now)?;
    let address = destinations.address(parcel.channel);
    let address = address.filter(|_| destinations.enabled.contains(&parcel.channel));
    let address = address.ok_or_else(|| Failure::for_good("the channel was disabled"))?;
    let post = async |message| {
        let owns_host = parcel.account == Engine::DEFAULT_ACCOUNT
            && app.why_shared().is_ok_and(|why| why.is_none());
        http::post(&app.engine, address, message, owns_host).await
    };
    let send = async {
        match parcel.channel {
            Channel::InApp => Ok(()),
            Channel::Webhook => post(formats::webhook(parcel, &destinations)?).await,
            Channel::Slack => post(formats::slack(&parcel.notice, &destinations)).await,
            Channel::Discord => post(formats::discord(&parcel.notice)).await,
            Channel::Email => match &app.settings.smtp {
                Some(relay) => relay.send(&app.engine, address, parcel).await,
                None => Err(Failure::for_good(super::Relay::MISSING)),
            },
        }
    };
    let late = |_| Err(Failure::for_now(format!("no answer came in {} s", PATIENCE.as_secs())));
    timeout(PATIENCE, send).await.unwrap_or_else(late)
}
