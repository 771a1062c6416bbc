//! The conda-forge packages that we fetch, for `linux-64`. Their programs need no library but libc.

use super::{CNI_PLUGINS, Program};

#[derive(Clone, Copy, Debug)]
pub struct Package<'a> {
    pub file: &'a str,
    pub sha256: &'a str,
    pub size: u64,
    /// The files to keep from its `bin` or `lib/cni` folder.
    pub programs: &'static [&'static str],
}

impl Package<'_> {
    /// The file's name without its extension.
    pub fn name(&self) -> &str {
        self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
    }
}

pub fn package_of(program: Program) -> Package<'static> {
    match program {
        Program::Etcd => Package {
            file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
            sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
            size: 23_939_076,
            programs: &["etcd"],
        },
        Program::ApiServer | Program::ControllerManager | Program::Scheduler => Package {
            file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
            sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
            size: 62_080_794,
            programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
        },
        Program::Kubectl => Package {
            file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
            sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
            size: 26_335_888,
            programs: &["kubectl"],
        },
        Program::Kubelet | Program::KubeProxy => Package {
            file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
            sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
            size: 41_702_021,
            programs: &["kubelet", "kube-proxy"],
        },
        Program::CniPlugins => Package {
            file: "cni-plugins-1.3.0-ha8f183a_0.conda",
            sha256: "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
            size: 30_645_988,
            programs: CNI_PLUGINS,
        },
        Program::Cosign => Package {
            file: "cosign-3.0.4-ha1ccbab_0.conda",
            sha256: "047e710de2ebe65c847d811f9f9d8cc39fec1ecca160ef2d38522bd5e825793b",
            size: 26_138_396,
            programs: &["cosign"],
        },
        Program::Helm => Package {
            file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
            sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
            size: 14_583_884,
            programs: &["helm"],
        },
        Program::Prometheus => Package {
            file: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
            sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
            size: 34_940_655,
            programs: &["prometheus"],
        },
        Program::Minio => Package {
            file: "minio-server-2025.01.20.14.49.07-hbcca054_1.conda",
            sha256: "64ec235861580506d91aea596e7459afe2587322567246a35b247318606db43b",
            size: 32_642_210,
            programs: &["minio"],
        },
        Program::ApiServer1_18 | Program::ControllerManager1_18 => Package {
            file: "kubernetes-server-1.18.8-haa36a5b_0.tar.bz2",
            sha256: "00103989b445ec2c75ec8ea5489d396c3b2be9a1f53a79c9365326c1bfe379d2",
            size: 63_309_986,
            programs: &["kube-apiserver", "kube-controller-manager"],
        },
    }
}
