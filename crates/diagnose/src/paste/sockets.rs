//! Who listens on which port, from `netstat`, `ss` and `lsof`, with fuller names from `ps`.

use crate::snapshot::Listener;

pub fn listeners(text: &str) -> Vec<Listener> {
    if !text.contains("LISTEN") && !text.contains("udp") && !text.contains("UNCONN") {
        return Vec::new();
    }
    let netstat = re!(r"((?:tcp|udp)6?\s+\d+\s+\d+\s+\S*:(\d+)\s+\S+\s+(?:LISTEN\s+)?(\d+)/([^\s:]+))");
    let ss = re!(r#"((?:LISTEN|UNCONN)\s+\d+\s+\d+\s+\S*:(\d+)\s+\S+\s+users:\(\("([^"]+)",(?:pid=)?(\d+))"#);
    let lsof = re!(r"(([\w.-]+)\s+(\d+)\s+\S+\s+\w+\s+IPv\d\s+\S+\s+\S+\s+TCP\s+\S*:(\d+) \(LISTEN\))");
    let found =
        netstat.each(text).chain(ss.each(text).map(|[line, port, program, pid]| [line, port, pid, program]));
    let found = found.chain(lsof.each(text).map(|[line, program, pid, port]| [line, port, pid, program]));

    // The socket tools cut a program's name short. Both forms of `ps` put the command after its CPU time.
    let ps = re!(r"(?:^|\s)[\w+-]+\s+(\d+)\s+(?:\S+\s+){4,7}?\d+:\d\d(?::\d\d)?\s+([^\s\d?]\S+)");
    let commands: Vec<[&str; 2]> = ps.each(text).take(5000).collect();
    let listener = |[line, port, pid, short]: [&str; 4]| {
        let full = commands
            .iter()
            .filter(|[own, _]| *own == pid)
            .filter_map(|[_, command]| command.rsplit('/').next())
            .find(|name| name.starts_with(short));
        Listener {
            port: port.into(),
            program: full.unwrap_or(short).into(),
            pid: pid.into(),
            line: line.into(),
        }
    };
    found.take(1000).map(listener).collect()
}

#[test]
fn each_tool_is_read() {
    let text = "tcp6  0  0 :::9100  :::*  LISTEN  71/node_expo\n\
                LISTEN 0 4096 127.0.0.1:53 0.0.0.0:* users:((\"dnsmasq\",pid=9,fd=4))\n\
                nginx  12 root  6u  IPv4 1234  0t0  TCP *:80 (LISTEN)\n\
                nobody  71  60  0 08:33 ?  00:00:02 /bin/node_exporter --web";
    let found: Vec<_> =
        listeners(text).into_iter().map(|it| format!("{} {} {}", it.port, it.pid, it.program)).collect();
    assert_eq!(found, ["9100 71 node_exporter", "53 9 dnsmasq", "80 12 nginx"]);
}
