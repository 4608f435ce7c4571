//! The guest's name server.

mod names;
mod resolver;

use std::net::Ipv4Addr;

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};

pub use self::names::Names;
pub use self::resolver::{LookupError, Resolver};
use crate::event::Report;
use crate::{Context, Host, Protocol};

pub const PORT: u16 = 53;

/// Short, since nothing is gained by the guest's caching.
const TTL_SECONDS: u32 = 30;

/// Answers one message. What is not a query gets no answer.
pub async fn answer(context: &Context, request: &[u8]) -> Option<Vec<u8>> {
    let message = Message::from_vec(request).ok()?;
    if message.metadata.message_type != MessageType::Query {
        return None;
    }
    let mut response = Message::response(message.metadata.id, message.metadata.op_code);
    response.metadata.recursion_desired = message.metadata.recursion_desired;
    response.metadata.recursion_available = true;

    let ([query], OpCode::Query) = (message.queries.as_slice(), message.metadata.op_code) else {
        response.metadata.response_code = ResponseCode::NotImp;
        return response.to_vec().ok();
    };
    let name = query.name.to_ascii().to_ascii_lowercase();
    let report = Report::new(&context.sink, Protocol::Dns, &name.trim_end_matches('.'), Some(PORT));
    report.note(|event| event.query = Some(query.query_type.to_string()));
    match look_up(context, query, &name, &report).await {
        Ok(records) => response.answers = records,
        Err(code) => response.metadata.response_code = code,
    }
    response.add_query(query.clone());
    let response = response.to_vec().ok()?;
    report
        .note(|event| (event.sent, event.received) = (request.len() as u64, response.len() as u64));
    Some(response)
}

async fn look_up(
    context: &Context,
    query: &Query,
    name: &str,
    report: &Report,
) -> Result<Vec<Record>, ResponseCode> {
    let failed = |error: LookupError| {
        report.fail(&error);
        if error == LookupError::NoSuchName {
            ResponseCode::NXDomain
        } else {
            ResponseCode::ServFail
        }
    };
    let address = |address: Ipv4Addr| {
        let record = Record::from_rdata(query.name.clone(), TTL_SECONDS, RData::A(address.into()));
        Vec::from_iter((query.query_type == RecordType::A).then_some(record))
    };
    let (Some(host @ Host::Name(_)), DNSClass::IN) = (Host::parse(name), query.query_class) else {
        return Err(failed(LookupError::NoSuchName));
    };
    let name = host.to_string();
    if name.eq_ignore_ascii_case(&context.hostname) || name.rsplit('.').next() == Some("localhost")
    {
        return Ok(address(Ipv4Addr::LOCALHOST));
    }

    let verdict = context.policy.borrow().judge(&host, None);
    let allowed = verdict.map_err(|denial| report.deny(denial)).is_ok();
    match query.query_type {
        RecordType::A => {
            let settings = &context.settings;
            let proxied = settings.proxy.as_ref().is_some_and(|proxy| proxy.serves(&host, None));
            if allowed && !proxied && !settings.has_route_for(&host) {
                context.resolver.addresses(&host).await.map_err(failed)?;
            }
            // A denied name gets an address too, with no lookup. A connection can be told why it
            // is refused, where a failed lookup could not.
            Ok(address(context.names.borrow_mut().address_of(&name)))
        }
        // These would hold real addresses, which lose the name, or keys to hide it with.
        RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB | RecordType::ANY => Ok(Vec::new()),
        _ if allowed => resolver::records(query).await.map_err(failed),
        _ => Err(ResponseCode::Refused),
    }
}
