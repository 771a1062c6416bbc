//! `catalog` and `bundle`, which need no cluster.

use serde_json::json;

use super::shop::{self, Bundle};
use crate::support::*;

#[tokio::test]
async fn catalogs_and_bundles_are_read_from_folders() {
    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    let mut bundles =
        ["1.0.0", "1.1.0", "1.2.0"].map(|version| Bundle::new("shop", version, "example.com/shop:1"));
    bundles[1].crd["spec"]["scope"] = json!("Cluster");
    for bundle in &bundles {
        bundle.contents().for_each(|(path, text)| write(&format!("{}/{path}", bundle.version), &text));
    }
    write("new/index", &shop::index("example.com", &bundles));
    write("old/index", &shop::index("example.com", &bundles[..1]));
    write("twice/index", &shop::index("example.com", &bundles).repeat(2));
    write("torn/index", "{\"schema\": \"a\"}\n{\"schema\"");
    let run = async |line: &str| muster_with(line, "", |command| command.current_dir(folder.path())).await;

    assert_eq!(
        run("catalog resolve shop --catalog new --catalog old=1 -o json").await.ok().json(),
        json!({"bundle": "shop.v1.0.0", "version": "1.0.0", "image": "example.com/shop-bundle:1.0.0", "catalog": "old", "requires": [], "deprecations": []})
    );
    for (line, code, words) in [
        ("catalog list new", 0, "shop      1.2.0"),
        ("catalog show new shpo", 1, "Did you mean shop?"),
        ("catalog validate new", 0, "1 package, 3 bundles"),
        ("catalog validate twice", 1, "twice/index:6: package \"shop\": duplicate package"),
        ("catalog list torn", 2, "torn/index:2: invalid JSON"),
        ("catalog list absent", 2, "no such directory"),
        (
            "catalog resolve shop --catalog new --installed shop.v1.0.0 --installed-version 1.0.0",
            0,
            "shop.v1.1.0",
        ),
        (
            "catalog resolve shop --catalog new --installed shop.v1.0.0 --installed-version 1.0.0 --self-certified",
            0,
            "shop.v1.2.0",
        ),
        ("catalog resolve shop --catalog new --catalog old -o json", 1, "\"refused\": \"package"),
        (
            "catalog resolve shop --catalog new --version latest -o json",
            1,
            "\"refused\": \"invalid version range",
        ),
        ("bundle render 1.0.0 -n ops --certificates cert-manager", 0, "kind: Certificate"),
        (
            "bundle render 1.0.0 -n ops --watch-namespace apps -o json",
            1,
            "\"refused\": \"the bundle does not support",
        ),
        ("bundle render 1.0.0", 2, "-n operators"),
        ("bundle render new -n ops", 2, "is not a bundle"),
        ("bundle diff 1.0.0 1.2.0 -o json", 0, "\"safe\": true"),
        ("bundle diff 1.0.0 1.1.0", 1, "the scope changed"),
    ] {
        run(line).await.says(code, &[words]);
    }
}
