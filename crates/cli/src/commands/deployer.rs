//! `muster deployer`: turns ClusterManagers or Klusterlets into running hubs or agents.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use muster_api::Key;
use muster_deployer::Options;
use muster_fleet::deploy::{Side, deployer};

use crate::global::Global;
use crate::pods::image::reference;
use crate::problem::Problem;
use crate::role::{Role, RoleArgs};

const LEADER_LEASE: Duration = Duration::from_secs(60);

/// Run the deployer, which keeps a hub running for a ClusterManager, or an agent for a Klusterlet
#[derive(clap::Args)]
#[command(
    after_help = "`muster init --deployer`, `muster join --deployer`, an import and the Helm charts run it in a pod."
)]
pub struct Args {
    /// What it deploys
    #[arg(long = "for", value_name = "ROLE", value_parser = side())]
    side: Side,
    /// The image for requests that name none of muster's
    #[arg(long, value_name = "IMAGE", env = "MUSTER_IMAGE", value_parser = reference)]
    image: String,
    /// The namespace of its account, its lease and its pull secret
    #[arg(long, value_name = "NAMESPACE", env = "MUSTER_HOME", default_value = deployer::HOME)]
    home: String,
    #[command(flatten)]
    role: RoleArgs,
}

fn side() -> impl TypedValueParser<Value = Side> {
    PossibleValuesParser::new(["hub", "agent"])
        .map(|word| if word == "hub" { Side::Hub } else { Side::Agent })
}

pub async fn run(Args { side, image, home, role: args }: Args, global: &Global) -> Result<(), Problem> {
    let resource = side.resource();
    let role = Role {
        name: "deployer",
        installer: side.pick("init --deployer", "join --deployer"),
        account: Key::new(&home, side.name()),
        right: serde_json::json!({"group": resource.group, "resource": resource.plural, "subresource": "status", "verb": "patch"}),
    };
    let options = Options { side, image, home, lease_duration: args.leader_lease.unwrap_or(LEADER_LEASE) };
    role.run(&args, global, async |client, health, stop| {
        muster_deployer::run(client, &options, health, stop).await;
        Ok(())
    })
    .await
}
