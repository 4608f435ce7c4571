//! A TCP connection, from the guest's SYN to its event.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;

use super::relay::Relay;
use super::{Stop, dial, refusal, while_allowed};
use crate::event::Report;
use crate::inspect::Inspector;
use crate::stack::Knock;
use crate::{Context, Policy, Protocol};

pub async fn serve_tcp(context: Rc<Context>, knock: Knock) {
    let (host, port) =
        (context.names.borrow().host_at(*knock.ends.remote.ip()), knock.ends.remote.port());
    let report = Report::new(&context.sink, Protocol::Tcp, &host, Some(port));
    let inspector = RefCell::new(Inspector::new(&host));
    // What the inspector saw in `full` mode counts if the policy is tightened later.
    let judge = |policy: &Policy| {
        policy.judge(&host, Some(port))?;
        if policy.binds_names() { inspector.borrow().verdict() } else { Ok(()) }
    };

    let connect = async {
        dial::judge_literal(&context, &host, port)?;
        while_allowed(&context, judge, dial::connect(&context, &host, port, knock.is_crowded()))
            .await
    };
    let server = match connect.await {
        Ok(server) => server,
        Err(Stop::Denied(denial)) => {
            report.deny(denial.clone());
            drop(report);
            return refusal::await_and_answer(&knock.accept(), port, &denial).await;
        }
        Err(Stop::Failed(error)) => {
            report.fail(&error);
            return if error.kind() == ErrorKind::ConnectionRefused {
                knock.refuse()
            } else {
                knock.fail()
            };
        }
    };
    report.note(|event| event.address = server.peer_addr().ok());

    let (guest, _connected) = (knock.accept(), context.connections.upgrade());
    let relay = Relay::new(&context, &guest, &server, &inspector, &report);
    let relayed = tokio::select! {
        relayed = while_allowed(&context, judge, relay.run()) => relayed,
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
