//! `muster catalog resolve` on a given catalog, or on generated ones of 9.8 and 57 MB.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::{Result, process};

const RUNS: u32 = 9;
const BUNDLES_IN_EACH: usize = 25;

pub fn measure(given: &[String]) -> Result {
    match given {
        [folder, package] => report(folder, Path::new(folder), package),
        [] => [("9.8 MB", 9_800_000), ("57 MB", 57_000_000)].into_iter().try_for_each(|(size, bytes)| {
            let scratch = tempfile::tempdir()?;
            generate(scratch.path(), bytes)?;
            report(&format!("a generated catalog of {size}"), scratch.path(), "package-0")
        }),
        _ => Err("give a catalog's folder and a package in it, or neither".into()),
    }
}

fn report(name: &str, catalog: &Path, package: &str) -> Result {
    let muster = process::muster()?;
    let (before, mut peak) = (process::cpu_of_children()?, 0.0_f64);
    for _ in 0..RUNS {
        let mut command = Command::new(&muster);
        command.args(["catalog", "resolve", package, "--catalog"]).arg(catalog);
        let mut child = command.stdout(Stdio::null()).spawn()?;
        while child.try_wait()?.is_none() {
            peak = process::peak_memory(child.id()).unwrap_or(0.0).max(peak);
            std::thread::sleep(Duration::from_millis(1));
        }
        if !child.wait()?.success() {
            return Err(format!("{package} could not be resolved in {name}").into());
        }
    }
    let cpu = (process::cpu_of_children()? - before) / f64::from(RUNS);
    println!("| Load {name} and resolve | {cpu:.2} CPU-s (mean of {RUNS}); {peak:.0} MiB |");
    Ok(())
}

/// As in published catalogs, nearly all of it is the bundles' display data.
fn generate(root: &Path, bytes: usize) -> Result {
    let (mut written, mut number) = (0, 0);
    while written < bytes {
        let package = format!("package-{number}");
        let mut text = format!("---\nschema: olm.package\nname: {package}\ndefaultChannel: stable\n");
        writeln!(text, "icon:\n  base64data: {}\n  mediatype: image/png", "iVBORw0K".repeat(1500))?;
        writeln!(text, "---\nschema: olm.channel\npackage: {package}\nname: stable\nentries:")?;
        for minor in 1..=BUNDLES_IN_EACH {
            writeln!(text, "- name: {package}.v1.{minor}.0\n  replaces: {package}.v1.{}.0", minor - 1)?;
        }
        (1..=BUNDLES_IN_EACH).try_for_each(|minor| bundle(&mut text, &package, minor))?;
        fs::write(root.join(format!("{package}.yaml")), &text)?;
        (written, number) = (written + text.len(), number + 1);
    }
    Ok(())
}

fn bundle(text: &mut String, package: &str, minor: usize) -> std::fmt::Result {
    let image = format!("registry.test/{package}@sha256:{minor:064x}");
    writeln!(
        text,
        "---\nschema: olm.bundle\npackage: {package}\nname: {package}.v1.{minor}.0\nimage: {image}"
    )?;
    writeln!(text, "relatedImages:\n- image: {image}\n  name: manager\nproperties:")?;
    writeln!(text, "- type: olm.package\n  value:\n    packageName: {package}\n    version: 1.{minor}.0")?;
    for kind in 0..5 {
        writeln!(
            text,
            "- type: olm.gvk\n  value:\n    group: {package}.test\n    kind: Kind{kind}\n    version: v1"
        )?;
    }
    writeln!(text, "- type: olm.csv.metadata\n  value:\n    annotations:\n      alm-examples: |-")?;
    (0..120).try_for_each(|field| writeln!(text, "            \"setting{field}\": \"an example value\","))?;
    writeln!(text, "    crdDescriptions:\n      owned:")?;
    for field in 0..40 {
        writeln!(
            text,
            "      - description: What this part of the specification sets, in words\n          that take a second line."
        )?;
        writeln!(text, "        displayName: Setting {field}\n        path: spec.setting{field}")?;
    }
    writeln!(text, "    description: |")?;
    (0..40).try_for_each(|_| {
        writeln!(text, "      A line of the long description that a console shows for the operator.")
    })?;
    writeln!(
        text,
        "    displayName: {package}\n    installModes:\n    - supported: true\n      type: AllNamespaces"
    )
}
