//! Finds what listens, and whether anything is at work.

use std::collections::BTreeSet;
use std::{fs, io};

use caged_protocol::{Survey, TOOLS_ADDRESS};

/// The state `TCP_LISTEN`, as procfs writes it.
const LISTENING: &str = "0A";

pub fn survey() -> io::Result<Survey> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(fs::read_to_string);
    let sockets = tables.iter().flatten().flat_map(|table| table.lines());
    let ports: BTreeSet<_> = sockets.filter_map(listening_port).collect();
    let mut survey = Survey { ports: ports.into_iter().collect(), ..Survey::default() };

    for entry in fs::read_dir("/proc")? {
        let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok())
        else {
            continue;
        };
        // Looking is no work, and the agent's share includes every earlier look.
        if pid != 1 && pid != std::process::id() {
            let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
            add_process(&mut survey, &String::from_utf8_lossy(&stat));
        }
    }
    Ok(survey)
}

fn listening_port(line: &str) -> Option<u16> {
    let mut columns = line.split_whitespace();
    let (local, state) = (columns.nth(1)?, columns.nth(1)?);
    let (address, port) = local.split_once(':')?;
    let port = u16::from_str_radix(port, 16).ok()?;
    let is_ours = port == TOOLS_ADDRESS.port()
        && u32::from_str_radix(address, 16) == Ok(u32::from_ne_bytes(TOOLS_ADDRESS.ip().octets()));
    (state == LISTENING && !is_ours).then_some(port)
}

fn add_process(survey: &mut Survey, stat: &str) {
    // The name may hold anything. What follows it starts at field 3 of proc_pid_stat(5).
    let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    let field = |number: usize| fields.get(number - 3).and_then(|field| field.parse::<u64>().ok());
    let (session, foreground_group) = (field(6), field(8).filter(|&group| group > 0));
    survey.foreground_job |= foreground_group.is_some() && foreground_group != session;
    survey.cpu_ticks = (14..=17).filter_map(field).fold(survey.cpu_ticks, u64::saturating_add);
}
