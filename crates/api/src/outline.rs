//! Clusters and works as the rows of a table, which an API server gives in a small part of the time that the
//! objects take. The columns say enough to tell which objects are plainly in order, and so need not be read.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::Key;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    column_definitions: Vec<Column>,
    rows: Vec<Cells>,
}

#[derive(Deserialize)]
struct Column {
    name: String,
}

#[derive(Deserialize)]
struct Cells {
    cells: Vec<Value>,
}

pub struct Outline<Row> {
    pub in_order: Vec<Row>,
    pub others: Vec<Key>,
}

/// Accepted, joined and available, with every condition met and nothing under way.
pub struct ClusterRow {
    pub name: String,
    pub version: Option<String>,
    pub release: Option<String>,
    pub created: Option<Timestamp>,
}

/// Applied and available in its present generation, and not drifted, degraded or being deleted.
pub struct WorkRow {
    pub key: Key,
    /// Otherwise its agent says nothing of health.
    pub healthy: bool,
}

fn text(cell: &Value) -> Option<String> {
    cell.as_str().map(Into::into)
}

impl Table {
    /// `None` if a column is missing, as it is from upstream's CRDs.
    pub fn select<const N: usize>(&self, names: [&str; N]) -> Option<impl Iterator<Item = [&Value; N]>> {
        let find = |name| self.column_definitions.iter().position(|column| column.name == name);
        let places: [usize; N] = names.map(find).into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(self.rows.iter().map(move |row| places.map(|at| row.cells.get(at).unwrap_or(&Value::Null))))
    }

    pub fn clusters(&self) -> Option<Outline<ClusterRow>> {
        let columns = [
            "Name",
            "Hub Accepted",
            "Joined",
            "Available",
            "Version",
            "Release",
            "Created",
            "Moving To",
            "Unmet",
            "Held",
            "Deleted",
        ];
        let mut outline = Outline { in_order: Vec::new(), others: Vec::new() };
        for [name, accepted, joined, available, version, release, created, signs @ ..] in
            self.select(columns)?
        {
            let (name, created) = (text(name)?, created.as_str().and_then(|time| time.parse().ok()));
            if *accepted == true
                && joined == "True"
                && available == "True"
                && signs.iter().all(|sign| sign.is_null())
            {
                outline.in_order.push(ClusterRow {
                    name,
                    version: text(version),
                    release: text(release),
                    created,
                });
            } else {
                outline.others.push(Key::global(name));
            }
        }
        Some(outline)
    }

    pub fn works(&self) -> Option<Outline<WorkRow>> {
        let columns = [
            "Cluster",
            "Name",
            "Applied",
            "Available",
            "Healthy",
            "Generation",
            "Observed",
            "Drifted",
            "Degraded",
            "Deleted",
        ];
        let mut outline = Outline { in_order: Vec::new(), others: Vec::new() };
        for [cluster, name, applied, available, healthy, generation, observed, drifted, degraded, deleted] in
            self.select(columns)?
        {
            let key = Key::new(text(cluster)?, text(name)?);
            let is_delivered =
                applied == "True" && available == "True" && generation == observed && deleted.is_null();
            if is_delivered
                && (healthy == "True" || healthy.is_null())
                && drifted != "True"
                && degraded != "True"
            {
                outline.in_order.push(WorkRow { key, healthy: healthy == "True" });
            } else {
                outline.others.push(key);
            }
        }
        Some(outline)
    }
}
