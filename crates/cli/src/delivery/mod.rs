//! What `apply`, `diff` and `delete` share: turning files into works, judging what writing them would
//! change, and waiting for the agent.

pub mod board;
pub mod change;
pub mod destination;
pub mod direct;
pub mod helm;
pub mod manifest;
mod naming;
pub mod order;
pub mod pace;
pub mod parcel;
pub mod parts;
pub mod placed;
pub mod secrets;
pub mod sources;
mod split;
pub mod wait;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use muster_diagnose::input;

use self::parcel::Parcel;
use crate::output;
use crate::problem::Problem;
use crate::view::Trouble;
use crate::view::words::some_of;

/// How many clusters are read from or written to at once.
pub const AT_ONCE: usize = 16;

/// Reads the works that `-f`, `--name` and `-n` describe.
pub fn read(paths: &[PathBuf], name: Option<&str>, namespace: Option<&str>) -> Result<Vec<Parcel>, Problem> {
    if paths.iter().any(|path| path.as_os_str() == "-") && io::stdin().is_terminal() {
        output::progress("Reading manifests from the terminal; end with Ctrl-D.");
    }
    let documents = input::read(paths, io::stdin().lock()).map_err(Problem::usage)?;
    let (documents, notes) = helm::sift(documents);
    notes.iter().for_each(|note| output::progress(output::one_line(note)));
    if documents.is_empty() {
        return Err(Problem::usage("the input has nothing but Helm hooks").next("Render the whole chart."));
    }
    let source = paths.first().filter(|path| path.as_os_str() != "-").map(|path| {
        // `.` and `..` are called what the folder is called.
        let unnamed = path.file_name().is_none();
        unnamed.then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.clone())
    });
    parcel::pack(documents, &parcel::Options { source: source.as_deref(), name, namespace })
}

/// One problem for all that went wrong, saying each thing once however many clusters show it.
pub fn conclude<'a>(troubles: impl IntoIterator<Item = (&'a str, &'a Trouble)>) -> Result<(), Problem> {
    let mut groups: Vec<(&Trouble, Vec<&str>)> = Vec::new();
    for (cluster, trouble) in troubles {
        match groups.iter_mut().find(|(known, _)| known.summary == trouble.summary) {
            Some((_, clusters)) if clusters.last() == Some(&cluster) => {}
            Some((_, clusters)) => clusters.push(cluster),
            None => groups.push((trouble, vec![cluster])),
        }
    }
    if groups.is_empty() {
        return Ok(());
    }
    let line = |(trouble, clusters): &(&Trouble, Vec<_>)| {
        format!("{}: {}", some_of(clusters), output::one_line(&trouble.summary))
    };
    let mut seen = BTreeSet::new();
    let remedies = groups.iter().filter(|(trouble, _)| seen.insert(trouble.cause));
    let remedies: Vec<_> = remedies.map(|(trouble, _)| trouble.remedy.as_str()).collect();
    Err(Problem::failed(groups.iter().map(line).collect::<Vec<_>>().join("\n")).next(remedies.join("\n")))
}

/// A request about one work that the hub did not carry out.
pub fn refusal(doing: &str, work: &str, error: &muster_runtime::Error) -> Trouble {
    let remedy = error.next_step().unwrap_or("Correct what the hub objects to, and run this again.");
    Trouble::new("hub-error", format!("cannot {doing} work {work}: {error}"), remedy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_trouble_on_several_clusters_is_said_once() {
        let (failed, silent) =
            (Trouble::new("x", "it failed", "Fix it."), Trouble::new("y", "it is silent", "Wake it."));
        let problem = conclude([("a", &failed), ("b", &silent), ("c", &failed)]).unwrap_err();
        assert_eq!(
            problem.to_string(),
            "error: a, c: it failed\n  b: it is silent\nnext: Fix it.\n  Wake it."
        );
        assert_eq!(conclude([]), Ok(()));
    }
}
