//! Control planes, and muster's own processes on them.

use std::process::Command;

use muster_lab::{Lab, Plane, PlaneSpec};

use crate::subject::{Agent, Role, Subject, connect};
use crate::timing::within_limit;
use crate::{Result, process};

pub const HUB: &str = "muster-hub";
const AGENT: &str = "muster-agent";
const PLANES: [&str; 2] = ["hub", "cluster"];

pub struct Stage {
    pub lab: Lab,
    /// The hub's, and then the managed cluster's if there is one.
    pub planes: Vec<Plane>,
}

pub async fn keep_planes() -> Result {
    let lab = Lab::temporary()?;
    for plane in lab.start(PLANES.map(PlaneSpec::new)).await? {
        println!("{} {}", plane.name, plane.kubeconfig.display());
    }
    muster_runtime::shutdown::on_signal()?.cancelled().await;
    Ok(lab.shutdown().await?)
}

impl Stage {
    /// With the hub running.
    pub async fn start(with_cluster: bool) -> Result<Self> {
        let lab = Lab::temporary()?;
        let planes =
            lab.start(PLANES.map(PlaneSpec::new).into_iter().take(1 + usize::from(with_cluster))).await?;
        let stage = Self { lab, planes };
        process::output(&mut stage.muster(0, &["init", "--write-kubeconfig", &stage.account(HUB)])?)?;
        stage.start_hub().await?;
        Ok(stage)
    }

    pub async fn start_hub(&self) -> Result {
        let mut command =
            self.role(HUB, &["hub", "--auto-approve=join-token", "--metrics-address=127.0.0.1:0"])?;
        command.arg(format!("--health-address=127.0.0.1:{}", self.lab.port(HUB)?));
        self.lab.spawn(HUB, command)?;
        // Listing a large fleet can outlast the lab's patience.
        let ready = async {
            loop {
                match self.lab.wait_ready(HUB).await {
                    Err(muster_lab::Error::NotReady { .. }) => {}
                    other => return other,
                }
            }
        };
        Ok(within_limit(ready).await??)
    }

    pub async fn hub(&self) -> Result<Role> {
        Ok(Role::hub(connect(&self.planes[0].kubeconfig).await?, vec![self.pid(HUB)?]))
    }

    pub async fn subject(&self) -> Result<Subject<'_>> {
        let agent = Agent::Startable(Box::new(|name| self.join(name)));
        Ok(Subject {
            hub: self.hub().await?,
            member: Some((connect(&self.planes[1].kubeconfig).await?, agent)),
        })
    }

    /// Readies the managed cluster to join, and returns the command of its agent.
    pub fn join(&self, name: &str) -> Result<Command> {
        let (token, account) = (process::output(&mut self.muster(0, &["token"])?)?, self.account(AGENT));
        let join = ["join", "--force", "--name", name, "--token", &token, "--write-kubeconfig", &account];
        process::output(&mut self.muster(1, &join)?)?;
        self.role(AGENT, &["agent", "--log-level=warn"])
    }

    /// A command against the hub (0) or the cluster (1).
    pub fn muster(&self, plane: usize, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(process::muster()?);
        command.args(args).arg("--kubeconfig").arg(&self.planes[plane].kubeconfig);
        Ok(command)
    }

    pub fn pid(&self, process: &str) -> Result<u32> {
        Ok(self.lab.snapshot().process(process).ok_or(format!("{process} has ended"))?.pid())
    }

    fn role(&self, process: &str, args: &[&str]) -> Result<Command> {
        let mut command = Command::new(process::muster()?);
        command.args(args).args(["--kubeconfig", &self.account(process)]);
        Ok(command)
    }

    fn account(&self, process: &str) -> String {
        self.lab.private_dir().join(process).display().to_string()
    }
}
