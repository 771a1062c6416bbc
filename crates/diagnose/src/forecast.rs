//! Findings about specs, which have no symptom to walk down from: folding, ordering and wording them.

use std::collections::BTreeSet;

use crate::text::{around, clip, sentence, some_of};
use crate::verdict::Verdict;
use crate::{Confidence, Evidence, Finding, Gap, Report, Subject};

const TEXT_BYTES: usize = 600;
const EVIDENCE: usize = 4;

#[derive(Default)]
pub struct Forecast {
    verdicts: Vec<(Subject, Verdict)>,
    gaps: BTreeSet<Gap>,
}

impl Forecast {
    pub fn warn(&mut self, subject: &Subject, verdict: Verdict) {
        self.verdicts.push((subject.clone(), verdict));
    }

    pub fn skip(&mut self, what: impl Into<String>, why: impl Into<String>) {
        self.gaps.insert(Gap {
            what: sentence(&what.into()),
            why: sentence(&why.into()),
            command: String::new(),
        });
    }

    /// What is only possible comes last. Otherwise they stay in the order in which they were found.
    pub fn into_report(mut self) -> Report {
        self.verdicts.sort_by_key(|(_, verdict)| verdict.confidence == Confidence::Possible);
        let mut findings = Vec::<Finding>::new();
        let mut places = std::collections::HashMap::new();
        for (subject, verdict) in self.verdicts {
            let fault = if verdict.fault.is_empty() {
                format!("{subject} {}", verdict.what)
            } else {
                verdict.fault.clone()
            };
            let place = *places.entry((verdict.cause, fault.clone())).or_insert(findings.len());
            match findings.get_mut(place) {
                Some(same) if same.affected.contains(&subject) => {}
                Some(same) => same.affected.push(subject),
                None => findings.push(finding(subject, verdict, fault)),
            }
        }
        for finding in &mut findings {
            let others = some_of(finding.affected[1..].iter().map(Subject::to_string), 2);
            let spread = clip(&sentence(&others), 160);
            finding.summary = clip(&finding.summary, TEXT_BYTES - spread.len() - 16)
                + &around(" So it is with ", &spread, ".");
        }
        Report { findings, not_seen: self.gaps.into_iter().collect(), ..Report::default() }
    }
}

fn finding(subject: Subject, verdict: Verdict, fault: String) -> Finding {
    let said = format!("{subject} {}.", verdict.what);
    let quote = Some(verdict.quote.trim_end_matches(['.', ' '])).filter(|quote| !said.contains(quote));
    let tidy =
        |it: &Evidence| Evidence { source: sentence(&it.source), text: clip(&sentence(&it.text), 1500) };
    Finding {
        cause: verdict.cause,
        summary: sentence(&format!("{said}{}", around(" It says: ", quote.unwrap_or_default(), "."))),
        chain: vec![subject.clone()],
        affected: vec![subject.clone()],
        subject,
        evidence: verdict.evidence.iter().take(EVIDENCE).map(tidy).collect(),
        remedy: clip(&sentence(&verdict.remedy), TEXT_BYTES),
        confidence: verdict.confidence,
        distinctions: Vec::new(),
        fault,
    }
}
