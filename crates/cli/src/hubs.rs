//! Asks one hub, or each of several, and makes one answer of theirs.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::global::Global;
use crate::problem::Problem;

pub trait Answer: Serialize {
    fn text(&self) -> String;
    /// What the command ends with.
    fn outcome(&self) -> Result<(), Problem>;

    fn give(&self, global: &Global) -> Result<(), Problem>
    where
        Self: Sized,
    {
        global.print(self, || self.text())?;
        self.outcome()
    }
}

/// Puts the question to each `--context` at once, and prints the answers. A hub that cannot answer hides nothing
/// of the others, and one that lacks what was asked about matters only if all do.
pub async fn ask<A: Answer>(
    global: &Global,
    question: impl AsyncFn(&Global) -> Result<A, Problem>,
) -> Result<(), Problem> {
    let contexts = global.distinct_contexts();
    if contexts.len() < 2 {
        return question(global).await?.give(global);
    }
    let within = |context: &String| Global { contexts: vec![context.clone()], ..global.clone() };
    let asked = contexts.iter().map(async |context| (context.as_str(), question(&within(context)).await));
    let answers = futures::future::join_all(asked).await;
    global.print(&merged(&answers), || sections(&answers))?;
    outcome(&answers)
}

type Answers<'a, A> = [(&'a str, Result<A, Problem>)];

/// The lists of the answers are joined, and each entry names its hub. What they say of the hub itself goes to `hubs`.
fn merged(answers: &Answers<impl Answer>) -> Value {
    let (mut hubs, mut lists) = (Vec::new(), Map::new());
    for (context, answer) in answers {
        let mut whole = answer.as_ref().map_or_else(|_| json!({}), |answer| json!(answer));
        let mut hub = whole.as_object_mut().and_then(|fields| fields.remove("hub")).unwrap_or_default();
        hub["context"] = json!(context);
        hub["error"] = json!(answer.as_ref().err().map(Problem::cause));
        hubs.push(hub);
        for (name, list) in whole.as_object_mut().into_iter().flatten() {
            let tagged = list.as_array_mut().into_iter().flatten().map(|entry| match entry.take() {
                Value::String(line) => json!(format!("{context}: {line}")),
                mut object => {
                    object["hub"] = json!(context);
                    object
                }
            });
            if let Value::Array(all) = lists.entry(name).or_insert(json!([])) {
                all.extend(tagged);
            }
        }
    }
    lists.insert("hubs".into(), hubs.into());
    lists.into()
}

fn sections(answers: &Answers<impl Answer>) -> String {
    let section = |(context, answer): &(&str, Result<_, Problem>)| {
        let body = match answer {
            Ok(answer) => Answer::text(answer),
            Err(problem) if problem.is_absence() => format!("Not here: {}.", problem.cause()),
            Err(problem) => problem.to_string(),
        };
        format!("## Context {context}\n\n{}\n", body.trim_end())
    };
    answers.iter().map(section).collect::<Vec<_>>().join("\n")
}

fn outcome(answers: &Answers<impl Answer>) -> Result<(), Problem> {
    let none_answered = answers.iter().all(|(_, answer)| answer.is_err());
    let failed = answers.iter().filter_map(|(context, answer)| Some((context, answer.as_ref().err()?)));
    let mut failed = failed.filter(|(_, problem)| none_answered || !problem.is_absence());
    match failed.next() {
        Some((context, problem)) if none_answered => Err(problem.clone().within(context)),
        Some((context, problem)) => Err(Problem::failed(problem.cause()).within(context)),
        None if answers.iter().flat_map(|(_, answer)| answer).any(|it| it.outcome().is_err()) => {
            Err(Problem::silent())
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Answer for Value {
        fn text(&self) -> String {
            "words".into()
        }

        fn outcome(&self) -> Result<(), Problem> {
            self["problems"].get(0).map_or(Ok(()), |_| Err(Problem::failed("it has one")))
        }
    }

    #[test]
    fn lists_are_joined_and_each_entry_names_its_hub() {
        let east = json!({"hub": {"running": true}, "problems": [{"cause": "x"}], "settling": ["a"]});
        let west = json!({"problems": [{"cause": "y"}], "settling": []});
        let answers = [("east", Ok(east)), ("north", Err(Problem::failed("refused"))), ("west", Ok(west))];
        let hubs = json!([{"context": "east", "running": true, "error": null},
                          {"context": "north", "error": "refused"}, {"context": "west", "error": null}]);
        let problems = json!([{"cause": "x", "hub": "east"}, {"cause": "y", "hub": "west"}]);
        assert_eq!(merged(&answers), json!({"hubs": hubs, "problems": problems, "settling": ["east: a"]}));
        assert!(
            sections(&answers)
                .starts_with("## Context east\n\nwords\n\n## Context north\n\nerror: refused\n")
        );
    }

    #[test]
    fn the_outcome_is_fine_only_if_every_hub_was_heard() {
        let (fine, troubled) = (|| Ok(json!({"problems": []})), || Ok(json!({"problems": [{}]})));
        let (absent, down) = (|| Err(Problem::usage("no x").absence()), || Err(Problem::usage("refused")));
        for (a, b, wanted) in [
            (fine(), fine(), Ok(())),
            (absent(), fine(), Ok(())),
            (absent(), troubled(), Err(Problem::silent())),
            (fine(), down(), Err(Problem::failed("context b: refused"))),
            (down(), down(), Err(Problem::usage("context a: refused"))),
            (absent(), absent(), Err(Problem::usage("context a: no x").absence())),
        ] {
            assert_eq!(outcome(&[("a", a), ("b", b)]), wanted);
        }
    }
}
