//! A TCP connection, from the guest's SYN to its event.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;

use super::relay::Relay;
use super::{Stop, bypass, dial, refusal, while_allowed};
use crate::event::Report;
use crate::inspect::Inspector;
use crate::stack::Knock;
use crate::{Context, Host, Policy, Protocol, intercept};

pub async fn serve_tcp(context: Rc<Context>, knock: Knock) {
    let (host, port) =
        (context.names.borrow().host_at(*knock.ends.remote.ip()), knock.ends.remote.port());
    let report = Report::new(&context.sink, Protocol::Tcp, &host, Some(port));
    let verdict = dial::judge_literal(&context, &host, port).and_then(|()| {
        context.policy.borrow().judge(&host, Some(port))?;
        Ok(bypass::judge_name(&context, &host, port, &report)?)
    });
    match verdict {
        Err(stop) => turn_away(knock, report, stop).await,
        Ok(()) if context.interception.covers(&host, port) => {
            serve_intercepted(&context, knock, &host, Rc::new(report)).await;
        }
        Ok(()) => serve_relayed(&context, knock, &host, report).await,
    }
}

async fn turn_away(knock: Knock, report: Report, stop: Stop) {
    match stop {
        Stop::Denied(denial) => {
            report.deny(denial.clone());
            drop(report);
            let port = knock.ends.remote.port();
            refusal::await_and_answer(&knock.accept(), port, &denial).await;
        }
        Stop::Failed(error) => {
            report.fail(&error);
            if error.kind() == ErrorKind::ConnectionRefused { knock.refuse() } else { knock.fail() }
        }
    }
}

async fn serve_intercepted(context: &Rc<Context>, knock: Knock, host: &Host, report: Rc<Report>) {
    let port = knock.ends.remote.port();
    let _busy = (context.uploads.upgrade(), context.connections.upgrade());
    report.note(|event| event.intercepted = true);
    let judge = |policy: &Policy| policy.judge(host, Some(port));
    let served = tokio::select! {
        served = while_allowed(context, judge, intercept::serve(context, knock, host, &report)) => served,
        never = report.announce_if_long() => never,
    };
    match served {
        Ok(()) => {}
        Err(Stop::Failed(error)) => report.fail(&error),
        Err(Stop::Denied(denial)) => report.deny(denial),
    }
}

async fn serve_relayed(context: &Context, knock: Knock, host: &Host, report: Report) {
    let port = knock.ends.remote.port();
    let inspector = RefCell::new(Inspector::new(host));
    // What the inspector saw in `full` mode counts if the policy is tightened later.
    let judge = |policy: &Policy| {
        policy.judge(host, Some(port))?;
        if policy.binds_names() { inspector.borrow().verdict() } else { Ok(()) }
    };

    let connect = bypass::connect(context, host, port, knock.is_crowded());
    let server = match while_allowed(context, judge, connect).await {
        Ok(server) => server,
        Err(stop) => return turn_away(knock, report, stop).await,
    };
    report.note(|event| event.address = server.peer_addr().ok());

    let (guest, _connected) = (knock.accept(), context.connections.upgrade());
    let relay = Relay::new(context, (host, port), &guest, &server, &inspector, &report);
    let relayed = tokio::select! {
        relayed = while_allowed(context, judge, relay.run()) => relayed,
        never = report.announce_if_long() => never,
    };
    let Err(stop) = relayed else { return };

    let unanswered = relay.is_unanswered();
    drop(relay);
    drop(server);
    match stop {
        Stop::Failed(error) => report.fail(&error),
        Stop::Denied(denial) => {
            report.note(|event| event.error = None);
            report.deny(denial.clone());
            drop(report);
            // Anything of ours after the server's first bytes would pass for the server's.
            let dialect = inspector.borrow().dialect().filter(|_| unanswered);
            if let Some(dialect) = dialect {
                refusal::answer(&guest, dialect, &denial).await;
            }
        }
    }
}
