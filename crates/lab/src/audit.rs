//! Counts requests where they arrive: in an API server's audit log.
//!
//! The log leaves out administrators, Kubernetes' own components and anonymous callers. What remains is the
//! traffic of ServiceAccounts, bootstrap tokens and issued certificates, which is that of hubs and agents.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use serde::Deserialize;

use crate::{Error, Result};

/// Policies cannot match a prefix of a group's name, so this lists whom to drop. The administrator, the API server
/// and the controller manager are all in `system:masters`.
pub(crate) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, Panic]
rules:
- level: None
  userGroups: ['system:masters', 'system:nodes', 'system:unauthenticated', 'system:serviceaccounts:kube-system']
- level: Metadata
";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Stage {
    /// Logged only for long requests, such as watches, which are logged again when they end.
    ResponseStarted,
    ResponseComplete,
}

/// One line of the log. What does not apply is empty: a discovery request has no resource, for instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub user: String,
    pub verb: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    pub stage: Stage,
}

impl Request {
    /// Whether it asked for a change, granted or not.
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection")
    }

    /// The second line of a watch. Leave these out to count each request once.
    pub fn is_end_of_watch(&self) -> bool {
        self.verb == "watch" && self.stage == Stage::ResponseComplete
    }
}

/// A position in an audit log, at first its beginning.
#[derive(Clone, Debug)]
pub struct AuditLog {
    path: PathBuf,
    offset: u64,
}

impl AuditLog {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }

    /// The requests logged since the last call. A line can land a moment after its answer reached the client.
    pub fn read(&mut self) -> Result<Vec<Request>> {
        let mut read = || {
            let mut file = BufReader::new(File::open(&self.path)?);
            file.seek(SeekFrom::Start(self.offset))?;
            let (mut requests, mut line) = (Vec::new(), Vec::new());
            while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                self.offset += line.len() as u64;
                // A killed API server can leave half a line, which is no request.
                requests.extend(serde_json::from_slice::<Event>(&line).ok().map(Request::from));
                line.clear();
            }
            Ok(requests)
        };
        read().map_err(Error::file("read the audit log", &self.path))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    stage: Stage,
    verb: String,
    #[serde(default, rename = "requestURI")]
    uri: String,
    #[serde(default)]
    user: User,
    #[serde(default)]
    object_ref: ObjectRef,
    #[serde(default)]
    response_status: ResponseStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

impl From<Event> for Request {
    fn from(event: Event) -> Self {
        let Event { stage, verb, uri, user, object_ref, response_status } = event;
        let ObjectRef { resource, subresource, namespace, name } = object_ref;
        let code = response_status.code;
        Self { user: user.username, verb, resource, subresource, namespace, name, uri, code, stage }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_whole_line_is_read_once() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut log = AuditLog::new(file.path().to_owned());
        let start = r#"{"stage":"ResponseComplete","verb":"patch","user":{"username":"a"},"#;
        write!(file, "torn\n{start}").unwrap();
        assert_eq!(log.read().unwrap(), []);

        let rest = r#""objectRef":{"resource":"pods","subresource":"status"},"responseStatus":{"code":409}}"#;
        writeln!(file, "{rest}").unwrap();
        let [request] = &log.read().unwrap()[..] else { panic!("expected one request") };
        assert_eq!((&*request.user, &*request.subresource, request.code), ("a", "status", 409));
        assert!(request.is_write() && !request.is_end_of_watch());
        assert_eq!(log.read().unwrap(), []);
    }
}
