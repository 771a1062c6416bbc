//! One audit, from its record to its cleanup.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use muster_api::builtin::CRD;
use muster_diagnose::{Cause, Finding, Subject};
use muster_fleet::apply::{self, Desired, Known, Live, Memo, Policy};
use muster_runtime::apply::{Engine, Failure, Place, Target};
use muster_runtime::{Backoff, Error, account};
use parking_lot::Mutex;

use crate::candidate::{Candidate, Version};
use crate::claims::{Claims, Held};
use crate::direct::Direct;
use crate::ground::{Ground, MARK, Mode};
use crate::olm::Subscriber;
use crate::outcome::{Audit, Ending, Outcome, Stage, Step, Stop, seconds, subject, unapplied};
use crate::record::{Ledger, Name, Record};
use crate::{Installer, Modes, Run, cleanup, details};

pub const MANAGER: &str = "muster-audit";
/// For a kind that was only just defined, or a server that is busy.
const APPLY_PATIENCE: Duration = Duration::from_secs(8);
const RETRY: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_millis(500));

pub async fn each_mode(run: &Run<'_>, claims: &Claims, candidate: Candidate) -> Vec<Audit> {
    let mut blank = Audit { package: candidate.package, channel: candidate.channel, ..Audit::default() };
    if let Modes::Only(mode) = run.options.modes {
        blank.install_mode = mode.name().into();
    }
    let look = async {
        let (head, previous) = candidate.versions?;
        blank.bundle = head.name().into();
        let modes = choose(&head.modes(run.puller).await?, run.options.modes)
            .map_err(|why| Stop::unsupported(head.name(), why))?;
        Ok((head, previous, modes))
    };
    let (head, previous, modes) = match run.stop.run_until_cancelled(look).await {
        None => return Vec::new(),
        Some(Ok(found)) => found,
        Some(Err(stop)) => {
            let audit = run.observer.earlier(&blank).unwrap_or_else(|| {
                conclude(&mut blank, Err(stop));
                run.observer.finished(&blank);
                blank
            });
            return vec![audit];
        }
    };
    let mut audits = Vec::new();
    for mode in modes.into_iter().take_while(|_| !run.stop.is_cancelled()) {
        let audit = Audit { install_mode: mode.name().into(), ..blank.clone() };
        if let Some(earlier) = run.observer.earlier(&audit) {
            audits.push(earlier);
            continue;
        }
        let previous = previous.as_ref().filter(|_| run.options.plan.contains(&Stage::OperatorUpgrade));
        let done = Box::pin(conduct(run, claims, audit, mode, &head, previous)).await;
        audits.extend(done.inspect(|audit| run.observer.finished(audit)));
    }
    audits
}

fn choose(supported: &[String], wanted: Modes) -> Result<Vec<Mode>, String> {
    let mut modes: Vec<Mode> = supported.iter().filter_map(|name| name.parse().ok()).collect();
    match wanted {
        _ if modes.is_empty() => return Err("it supports no install mode".into()),
        Modes::Only(mode) if !modes.contains(&mode) => {
            return Err(format!("it does not support {}, only {}", mode.name(), supported.join(", ")));
        }
        Modes::Only(mode) => modes = vec![mode],
        Modes::First => modes.truncate(1),
        Modes::All => {}
    }
    Ok(modes)
}

fn conclude(audit: &mut Audit, ending: Result<(), Stop>) {
    (audit.result, audit.findings) = match ending {
        Ok(()) => (Outcome::Passed, Vec::new()),
        Err(Stop { ending: Ending::Refused, findings }) => (Outcome::Refused, findings),
        Err(Stop { findings, .. }) => (Outcome::Failed, findings),
    };
}

enum Driver {
    Direct(Direct),
    Olm(Subscriber),
}

/// `None` if it was interrupted before it began.
async fn conduct(
    run: &Run<'_>,
    claims: &Claims,
    mut audit: Audit,
    mode: Mode,
    head: &Version,
    mut previous: Option<&Version>,
) -> Option<Audit> {
    let (ground, mut started) = (Ground::new(&audit.package, mode), Instant::now());
    let prepare = async {
        if let Some(older @ (Version::Listed(_) | Version::Given(_))) = previous
            && !older.modes(run.puller).await?.iter().any(|name| name == mode.name())
        {
            previous = None;
        }
        if previous.is_none() && run.options.plan.contains(&Stage::OperatorUpgrade) {
            audit.notes.push("There is no earlier version in this mode, so nothing was upgraded.".into());
        }
        let versions: Vec<_> = previous.into_iter().chain([head]).collect();
        Ok(match &run.installer {
            Installer::Olm(source) => (Driver::Olm(Subscriber::new(source, &audit, &versions)), None),
            Installer::Direct { served } => {
                let direct = Direct::prepare(run, served, &ground, &versions, &mut audit.notes).await?;
                if !claims.is_free(&direct.names) {
                    run.observer
                        .progress(&audit, "waiting for another audit that has the same CRDs or roles");
                }
                let held = claims.take(direct.names.clone()).await;
                started = Instant::now();
                (Driver::Direct(direct), Some(held))
            }
        })
    };
    let prepared: Result<_, Stop> = run.stop.run_until_cancelled(prepare).await?;
    let record = Record {
        id: ground.id.clone(),
        package: audit.package.clone(),
        namespace: ground.namespace.clone(),
        ..Record::default()
    };
    // Never cancelled halfway, or the record would be left.
    let opened = async { Ok((prepared?, Ledger::open(run.client, record).await?)) };
    let ((mut driver, held), ledger) = match opened.await {
        Ok(both) => both,
        Err(stop) => {
            conclude(&mut audit, Err(stop));
            return Some(Audit { seconds: seconds(started.elapsed()), ..audit });
        }
    };
    audit.namespace = ground.namespace.clone();
    let trial = Trial {
        run,
        claims,
        held: Mutex::new(held),
        engine: Engine::new(run.client),
        ground,
        ledger,
        opened: Instant::now(),
        audit: Mutex::new(audit),
        operands: Mutex::default(),
    };
    let whole = async {
        let ending = Box::pin(trial.carry_out(&mut driver, previous.is_some())).await;
        trial.tell("cleaning up");
        (ending, Box::pin(cleanup::clean(run.client, &trial.ledger, run.options.cleanup)).await)
    };
    let (ending, cleaned) = trial.ledger.during(whole).await;
    let mut audit = trial.audit.into_inner();
    conclude(&mut audit, ending);
    if let Some(finding) = cleaned.finding() {
        audit.result = Outcome::Failed;
        audit.findings.push(finding);
    }
    audit.notes.extend(cleaned.notes);
    Some(Audit { left_behind: cleaned.left, seconds: seconds(started.elapsed()), ..audit })
}

pub struct Trial<'a> {
    pub run: &'a Run<'a>,
    claims: &'a Claims,
    held: Mutex<Option<Held<'a>>>,
    pub engine: Engine,
    pub ground: Ground,
    pub ledger: Ledger,
    opened: Instant,
    pub audit: Mutex<Audit>,
    pub operands: Mutex<Vec<crate::operands::Created>>,
}

impl Trial<'_> {
    pub fn tell(&self, doing: &str) {
        self.run.observer.progress(&self.audit.lock(), doing);
    }

    pub fn note(&self, note: String) {
        let notes = &mut self.audit.lock().notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    async fn carry_out(&self, driver: &mut Driver, upgrades: bool) -> Result<(), Stop> {
        let package = self.audit.lock().package.clone();
        for &stage in
            self.run.options.plan.iter().filter(|stage| upgrades || **stage != Stage::OperatorUpgrade)
        {
            let started = Instant::now();
            let ending = self.run.stop.run_until_cancelled(Box::pin(self.perform(stage, driver))).await;
            let ending = ending.unwrap_or_else(|| Err(Stop::interrupted(&package)));
            let (result, seconds) =
                (ending.as_ref().err().map_or(Ending::Passed, |it| it.ending), seconds(started.elapsed()));
            let details = match self.run.options.details {
                true => {
                    self.run.stop.run_until_cancelled(details::collect(self.run.client, &self.ground)).await
                }
                false => None,
            };
            self.audit.lock().steps.push(Step { name: stage, result, seconds, details });
            ending?;
        }
        Ok(())
    }

    async fn perform(&self, stage: Stage, driver: &mut Driver) -> Result<(), Stop> {
        match (stage, driver) {
            (Stage::OperandInstall, Driver::Direct(direct)) => self.create_operands(direct.examples()).await,
            (Stage::OperandInstall, Driver::Olm(subscriber)) => {
                self.create_operands(&subscriber.examples).await
            }
            (Stage::OperatorInstall, Driver::Direct(direct)) => direct.install(self).await,
            (Stage::OperatorInstall, Driver::Olm(subscriber)) => subscriber.install(self).await,
            (Stage::OperatorUpgrade, Driver::Direct(direct)) => direct.upgrade(self).await,
            (Stage::OperatorUpgrade, Driver::Olm(subscriber)) => subscriber.upgrade(self).await,
        }
    }

    pub async fn make_namespaces(&self) -> Result<(), Stop> {
        for name in self.ground.namespaces() {
            self.create(account::namespace(&name)).await?;
        }
        Ok(())
    }

    /// Times of creation are in whole seconds. So that all that the operator makes is dated later than the
    /// record, it must not start within the record's second.
    pub async fn let_the_second_pass(&self) {
        tokio::time::sleep_until((self.opened + Duration::from_secs(1)).into()).await;
    }

    /// Waits for the audits of this run that use any of these names. One that holds names already must not
    /// wait, and is refused by [`Self::vacant`] instead.
    pub async fn claim(&self, names: BTreeSet<Name>) {
        if self.held.lock().is_none() {
            if !self.claims.is_free(&names) {
                self.tell("waiting for another audit that has the same CRDs or roles");
            }
            let held = self.claims.take(names).await;
            *self.held.lock() = Some(held);
        }
    }

    /// Repeats requests that may be repeated while the server is away, for as long as a step may take.
    pub async fn insist<T>(&self, mut requests: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
        let (started, mut backoff) = (Instant::now(), RETRY);
        loop {
            match requests().await {
                Err(error) if self.is_brief_outage(&error, started) => backoff.wait().await,
                answer => return answer,
            }
        }
    }

    fn is_brief_outage(&self, error: &Error, since: Instant) -> bool {
        let is_away = error.is_outage() && !error.is_denied() || matches!(error.code(), Some(502..=504));
        is_away && since.elapsed() < self.run.options.timeout
    }

    /// Records that these cluster-wide objects are about to be made, unless they are the audit's already.
    /// Returns those that are in the way.
    pub async fn vacant<'p>(
        &self,
        places: impl IntoIterator<Item = &'p Place>,
    ) -> Result<Vec<(&'p Place, std::sync::Arc<Live>)>, Error> {
        let (intents, mut absent, mut present) = (self.ledger.record().intents, Vec::new(), Vec::new());
        for place in places
            .into_iter()
            .filter(|place| !place.resource.namespaced && !intents.contains(&Name::from(*place)))
        {
            match self.insist(async || self.engine.fetch(place).await).await? {
                Some(live) => present.push((place, live)),
                None => absent.push(Name::from(place)),
            }
        }
        self.insist(async || self.ledger.amend(|record| record.intents.extend(absent.clone())).await).await?;
        Ok(present)
    }

    /// Gives a manifest the audit's mark, and a namespace if its kind has one.
    pub fn marked(&self, mut desired: Desired, namespace: &str) -> Desired {
        let metadata = &mut desired.body["metadata"];
        if !metadata["labels"].is_object() {
            metadata["labels"] = serde_json::json!({});
        }
        metadata["labels"][MARK] = self.ground.id.as_str().into();
        metadata["namespace"] = namespace.into();
        desired.key.namespace = namespace.into();
        desired
    }

    /// One of the audit's own objects.
    pub async fn create(&self, manifest: serde_json::Value) -> Result<Place, Stop> {
        let desired =
            Desired::parse(manifest).map_err(|fault| Stop::unsupported("the audit's own object", fault))?;
        self.put(self.marked(desired, &self.ground.namespace), false).await
    }

    /// Creates the object, or with `update` makes it this. Retries what a moment would cure.
    pub async fn put(&self, desired: Desired, update: bool) -> Result<Place, Stop> {
        let (started, mut backoff) = (Instant::now(), RETRY);
        let mut named = Subject::new(&desired.kind, "", &desired.key.name);
        loop {
            let attempt = async {
                let target = self.engine.resolve(desired.clone()).await?;
                named = subject(&target.place);
                self.write(target, update).await
            };
            match attempt.await {
                Ok(place) => return Ok(place),
                Err(Failure::Passing(error)) if error.is_conflict() && !update => {
                    return Err(in_the_way([(named, None)]));
                }
                Err(Failure::Passing(error)) if self.is_brief_outage(&error, started) => backoff.wait().await,
                Err(Failure::Passing(_) | Failure::Lacks { .. }) if started.elapsed() < APPLY_PATIENCE => {
                    backoff.wait().await
                }
                Err(failure) => return Err(Stop::failed(unapplied(named, &failure))),
            }
        }
    }

    /// Without `update`, an object that exists gives a conflict and is left alone.
    pub async fn write(&self, mut target: Target, update: bool) -> Result<Place, Failure> {
        let enforce = apply::Mode::Enforce { manager: MANAGER.into(), force: true, exclusive: true };
        let policy = Policy::new(if update { enforce } else { apply::Mode::CreateOnly });
        let attempt = async |target: &Target| {
            self.engine.converge(target, &policy, Known::Absent, &mut Memo::default()).await.map(drop)
        };
        match attempt(&target).await {
            Err(Failure::Refused(message)) if message.contains("field not declared in schema") => {
                self.note(format!(
                    "{} has fields that its kind does not, which were dropped: {message}",
                    subject(&target.place)
                ));
                let mut body = target.desired.body.clone();
                self.engine.shed_unknown_fields(&target, [&mut body]).await;
                target.desired.body = body;
                attempt(&target).await?;
            }
            Err(Failure::Passing(error)) if error.is_conflict() && !update => {
                // An attempt whose answer was lost may have made it.
                let found = self.engine.fetch(&target.place).await.map_err(Failure::Passing)?;
                if found.is_none_or(|live| live.meta().label(MARK) != Some(&self.ground.id)) {
                    let name = Name::from(&target.place);
                    self.ledger
                        .amend(|record| record.intents.retain(|it| *it != name))
                        .await
                        .map_err(Failure::Passing)?;
                    return Err(Failure::Passing(error));
                }
            }
            other => other?,
        }
        Ok(target.place)
    }
}

/// For objects that are there already, each with the ID of the audit that made it, if one did.
pub fn in_the_way(objects: impl IntoIterator<Item = (Subject, Option<String>)>) -> Stop {
    let mut objects: Vec<_> = objects.into_iter().collect();
    objects.sort_by_key(|(subject, _)| subject.kind != CRD.kind);
    let (names, other) = (
        muster_catalog::listed(objects.iter().map(|(subject, _)| subject)),
        objects.iter().find_map(|(_, audit)| audit.as_ref()),
    );
    let remedy = match other {
        Some(id) => format!(
            "The audit {id} made that. Wait for it to end, or if it was killed run `muster audit --cleanup`."
        ),
        None => {
            "Audit on a cluster where this operator is not installed, or remove what is in the way.".into()
        }
    };
    let summary =
        format!("The cluster already has {names}, and an audit changes nothing that it did not make.");
    let subject = objects.first().map(|(subject, _)| subject.clone()).unwrap_or_default();
    Stop::refused(Finding::new(Cause::OwnershipConflict, subject, summary, remedy))
}

#[test]
fn modes_are_taken_in_the_bundles_order() {
    let supported = ["SingleNamespace".to_owned(), "Sideways".into(), "AllNamespaces".into()];
    assert_eq!(choose(&supported, Modes::First), Ok(vec![Mode::Single]));
    assert_eq!(choose(&supported, Modes::All), Ok(vec![Mode::Single, Mode::All]));
    assert_eq!(choose(&supported, Modes::Only(Mode::All)), Ok(vec![Mode::All]));
    assert!(choose(&supported, Modes::Only(Mode::Own)).is_err() && choose(&[], Modes::All).is_err());
}
