# A file-based catalog to browse and resolve against. `muster dev up --demo --nodes` puts it and
# its bundles into the fleet's registry.
#
#   muster catalog show examples/catalog ledger
schema: olm.package
name: ledger
defaultChannel: stable
---
schema: olm.channel
package: ledger
name: stable
entries:
  - name: ledger.v1.0.0
  - name: ledger.v1.1.0
    replaces: ledger.v1.0.0
  - name: ledger.v1.1.1
    replaces: ledger.v1.1.0
  - name: ledger.v1.2.0
    replaces: ledger.v1.1.0
    skips: [ledger.v1.1.1]
  - name: ledger.v2.0.0
    replaces: ledger.v1.2.0
    skipRange: ">=1.1.0 <2.0.0"
---
schema: olm.channel
package: ledger
name: fast
entries:
  - name: ledger.v2.0.0
  - name: ledger.v2.1.0
    replaces: ledger.v2.0.0
---
schema: olm.bundle
package: ledger
name: ledger.v1.0.0
image: 127.0.0.1:5000/ledger-bundle:1.0.0
properties:
  - type: olm.package
    value: {packageName: ledger, version: 1.0.0}
---
schema: olm.bundle
package: ledger
name: ledger.v1.1.0
image: 127.0.0.1:5000/ledger-bundle:1.1.0
properties:
  - type: olm.package
    value: {packageName: ledger, version: 1.1.0}
---
schema: olm.bundle
package: ledger
name: ledger.v1.1.1
image: 127.0.0.1:5000/ledger-bundle:1.1.1
properties:
  - type: olm.package
    value: {packageName: ledger, version: 1.1.1}
---
schema: olm.bundle
package: ledger
name: ledger.v1.2.0
image: 127.0.0.1:5000/ledger-bundle:1.2.0
properties:
  - type: olm.package
    value: {packageName: ledger, version: 1.2.0}
---
schema: olm.bundle
package: ledger
name: ledger.v2.0.0
image: 127.0.0.1:5000/ledger-bundle:2.0.0
properties:
  - type: olm.package
    value: {packageName: ledger, version: 2.0.0}
---
schema: olm.bundle
package: ledger
name: ledger.v2.1.0
image: 127.0.0.1:5000/ledger-bundle:2.1.0
properties:
  - type: olm.package
    value: {packageName: ledger, version: 2.1.0}
---
schema: olm.deprecations
package: ledger
entries:
  - reference: {schema: olm.bundle, name: ledger.v1.1.1}
    message: It can lose entries on a restart. Upgrade to 1.2.0.
