//! What the agent tells the hub of its cluster's release: the version, the unhealthy operators, and why.
//!
//! muster's installer has diagnosed its own releases already. On OpenShift the agent does that. Nothing but
//! the CRD is watched on a cluster that lacks it.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;

use muster_api::builtin::CRD;
use muster_api::cluster::ManagedCluster;
use muster_api::release::names::condition::{FAILING, HEALTHY, RELEASE_HEALTHY};
use muster_api::release::names::{SINGLETON, claim};
use muster_api::release::operator::ClusterOperator;
use muster_api::release::version::ClusterVersion;
use muster_api::{Condition, Key, Kind, Object, Truth};
use muster_diagnose::{Cause, redact};
use muster_runtime::apply::Place;
use muster_runtime::collect::{Inquiry, Opinion};
use muster_runtime::{Cache, Client, Scope};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;

const OWNER: &str = "release";
/// Of the unhealthy operators, this many are diagnosed, and as many names as fit a claim are reported.
const DIAGNOSED: usize = 5;
const CLAIM_BYTES: usize = 1000;

pub struct Release {
    client: Client,
    news: Arc<Notify>,
    /// `None` until it is known whether the cluster has any.
    watch: RefCell<Option<Option<Arc<Watches>>>>,
    inquiry: Inquiry,
    /// The cluster has answered once, if only with an error.
    pub asked: SetOnce<()>,
}

struct Watches {
    version: Cache<ClusterVersion>,
    operators: Cache<ClusterOperator>,
}

/// Empty for a cluster without a release.
#[derive(Default)]
pub struct Account {
    pub claims: Vec<(String, String)>,
    health: Option<Condition>,
    /// The diagnoser has yet to answer, so a cause that the hub has stands.
    undiagnosed: bool,
}

impl Account {
    /// What to write on the hub, if anything.
    pub fn condition(&self, cluster: &ManagedCluster) -> Option<Condition> {
        let old = cluster.status.conditions.get(RELEASE_HEALTHY);
        let over =
            || Condition::new(RELEASE_HEALTHY, Truth::Unknown, "NoRelease", "The cluster has no release");
        let stands = self.undiagnosed && old.is_some_and(|it| it.status == Truth::False);
        self.health.clone().or(old.map(|_| over())).filter(|_| !stands)
    }
}

impl Release {
    pub fn new(client: &Client, news: &Arc<Notify>) -> Self {
        let wake = news.clone();
        let inquiry = Inquiry::new(client, move |_| wake.notify_one());
        Self {
            client: client.clone(),
            news: news.clone(),
            watch: RefCell::default(),
            inquiry,
            asked: SetOnce::new(),
        }
    }

    fn cache<T: DeserializeOwned>(&self, scope: Scope) -> Cache<T> {
        let news = self.news.clone();
        Cache::new(&self.client, scope).on_change(move |_| news.notify_one())
    }

    fn settle(&self, watches: Option<Arc<Watches>>) {
        self.watch.replace(Some(watches));
        let _ = self.asked.set(());
        self.news.notify_one();
    }

    pub async fn run(&self) -> Infallible {
        let (key, forever) = (Key::global(ClusterVersion::RESOURCE.to_string()), CancellationToken::new());
        let definition = Cache::<Object>::new(&self.client, Scope::one(CRD, &key).metadata_only());
        let follow = async {
            loop {
                if definition.first_answer().await.is_err() {
                    let _ = self.asked.set(());
                }
                definition.ready().await;
                if definition.is_empty() {
                    self.settle(None);
                    definition.until(|it| (!it.is_empty()).then_some(())).await;
                }
                let watches = Arc::new(Watches {
                    version: self.cache(Scope::one(ClusterVersion::RESOURCE, &Key::global(SINGLETON))),
                    operators: self.cache(Scope::all(ClusterOperator::RESOURCE)),
                });
                let served = async {
                    if tokio::join!(watches.version.first_answer(), watches.operators.first_answer())
                        .0
                        .is_err()
                    {
                        let _ = self.asked.set(());
                    }
                    watches.version.ready().await;
                    self.settle(Some(watches.clone()));
                    std::future::pending().await
                };
                tokio::select! {
                    () = watches.version.during(watches.operators.during(served)) => {}
                    () = definition.until(|it| it.is_empty().then_some(())) => {}
                }
            }
        };
        tokio::select! {
            never = definition.during(follow) => never,
            () = self.inquiry.run(&forever) => std::future::pending().await,
        }
    }

    /// `None` while it cannot be told.
    pub fn account(&self) -> Option<Account> {
        let watches = self.watch.borrow().clone()?;
        let version =
            watches.as_ref().map(|it| it.version.get(&Key::global(SINGLETON))).transpose().ok()?.flatten();
        let (mut account, mut suspects) = (Account::default(), Vec::new());
        if let Some((version, watches)) = version.zip(watches) {
            let operators = watches.operators.all();
            let ailing: Vec<_> =
                operators.iter().filter_map(|it| Some((&**it, it.status.ailment()?))).collect();
            account.claims = claims(&version, ailing.iter().map(|(it, _)| it.metadata.name.as_str()));
            let mut found = None;
            for (operator, what) in ailing.iter().filter(|_| version.is_foreign()).take(DIAGNOSED) {
                let (meta, related) = (&operator.metadata, &operator.status.related_objects);
                let place = Place { resource: ClusterOperator::RESOURCE.clone().into(), key: meta.key() };
                let object = json!({"metadata": {"uid": meta.uid}, "status": {"relatedObjects": related}});
                match self.inquiry.consult(OWNER, &place, &object, false) {
                    Opinion::Found(reason, message) => {
                        found = found.or(Some((reason, format!("{place} {what}. {message}"))));
                    }
                    opinion => account.undiagnosed |= opinion == Opinion::Pending,
                }
                suspects.push(place);
            }
            account.undiagnosed &= found.is_none();
            account.health = health(&version, &ailing, found);
        }
        self.inquiry.keep_only(OWNER, &suspects.iter().collect::<Vec<_>>());
        Some(account)
    }
}

fn claims<'a>(version: &ClusterVersion, ailing: impl Iterator<Item = &'a str>) -> Vec<(String, String)> {
    let (status, mut room) = (&version.status, CLAIM_BYTES);
    let fitting =
        ailing.take_while(|name| room.checked_sub(name.len() + 1).inspect(|left| room = *left).is_some());
    let [running, target] =
        [status.completed(), status.under_way()].map(|it| it.map(|it| it.version.clone()));
    let all = [
        (claim::VERSION, running),
        (claim::TARGET, target),
        (claim::UNHEALTHY, Some(Vec::from_iter(fitting).join(","))),
    ];
    all.into_iter()
        .filter_map(|(name, value)| Some((name.into(), value.filter(|it| !it.is_empty())?)))
        .collect()
}

fn health(
    version: &ClusterVersion,
    ailing: &[(&ClusterOperator, &str)],
    found: Option<(&'static str, String)>,
) -> Option<Condition> {
    let (status, unwell) = (&version.status, Cause::OperatorNotReady.reason());
    if !version.is_foreign() {
        let own = status.condition(HEALTHY).filter(|it| !it.reason.is_empty())?;
        let truth = [Truth::True, Truth::False].into_iter().find(|it| own.is(*it)).unwrap_or(Truth::Unknown);
        return Some(Condition::new(RELEASE_HEALTHY, truth, &own.reason, &own.message));
    }
    let sentence = |(operator, what): &(&ClusterOperator, &str)| {
        let said = operator.status.complaint().map(|it| format!(" ({:.300})", redact(&it.words())));
        format!("ClusterOperator {} {what}{}", operator.metadata.name, said.unwrap_or_default())
    };
    let named = ailing.iter().take(DIAGNOSED).map(sentence).collect::<Vec<_>>().join("; ");
    let failing = status.condition(FAILING).filter(|it| it.is(true)).map(|it| redact(&it.words()));
    let (truth, reason, message) = match (found, failing, status.under_way()) {
        (Some((reason, message)), ..) => (Truth::False, reason, message),
        (_, Some(words), _) if named.is_empty() => {
            (Truth::False, unwell, format!("ClusterVersion is failing ({words})"))
        }
        (_, None, Some(next)) => {
            (Truth::Unknown, "Settling", format!("Working towards {}. {named}", next.version))
        }
        _ if !named.is_empty() => (Truth::False, unwell, named),
        _ => (Truth::True, "Ready", "Every operator is well".into()),
    };
    Some(Condition::new(RELEASE_HEALTHY, truth, reason, message.trim_end()))
}
