package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/volkit/volkit/capability"
	"github.com/volkit/volkit/volume"
)

func (v value) policy() capability.Policy {
	return cmp.Or(capability.Policy(v.oneOf("Delete", "Retain")), capability.Delete)
}

func readStorageClass(o object) {
	class := capability.StorageClass{
		Name:                 o.name,
		Provisioner:          o.get("provisioner").driver(),
		Parameters:           o.get("parameters").dictionary(value.opaque),
		MountOptions:         o.get("mountOptions").texts(),
		ReclaimPolicy:        o.get("reclaimPolicy").policy(),
		AllowVolumeExpansion: o.get("allowVolumeExpansion").bool(),
		VolumeBindingMode:    cmp.Or(o.get("volumeBindingMode").oneOf("Immediate", "WaitForFirstConsumer"), "Immediate"),
		Annotations:          o.annotations,
		Created:              o.created,
	}
	for _, item := range o.get("allowedTopologies").list() {
		allowed := term{}
		for _, expr := range item.fields("matchLabelExpressions").get("matchLabelExpressions").list() {
			allowed.require(expr.fields("key", "values"))
		}
		class.AllowedTopologies = append(class.AllowedTopologies, allowed)
	}
	if o.isNew(class) {
		o.r.set.Classes.Storage = append(o.r.set.Classes.Storage, class)
	}
}

func (v value) driver() string {
	name := v.required().text()
	if !plainKey.MatchString(name) {
		v.fail("must be a driver's name, of letters, digits, '-', '_', '.' and '/': check the indentation of the next line too")
	}
	return name
}

func readSnapshotClass(o object)      { addSnapshotClass(o, &o.r.set.Classes.Snapshots) }
func readGroupSnapshotClass(o object) { addSnapshotClass(o, &o.r.set.Classes.GroupSnapshots) }

func addSnapshotClass(o object, to *[]capability.SnapshotClass) {
	driver, policy := o.get("driver"), o.get("deletionPolicy")
	// The first version of the API had another name for the driver, and a default policy.
	if old := o.get("snapshotter"); old.present() && driver.present() {
		old.fail("is the old name of driver: remove one")
	} else if old.present() {
		driver = old
	}
	if !policy.present() && o.apiVersion != "snapshot.storage.k8s.io/v1alpha1" {
		policy.fail("is required: set it to Delete or Retain")
	}
	class := capability.SnapshotClass{
		Name:           o.name,
		Driver:         driver.driver(),
		Parameters:     o.get("parameters").dictionary(value.opaque),
		DeletionPolicy: policy.policy(),
		Annotations:    o.annotations,
	}
	if o.isNew(class) {
		*to = append(*to, class)
	}
}

func readAttributesClass(o object) {
	class := capability.AttributesClass{Name: o.name, Driver: o.get("driverName").driver(), Parameters: o.get("parameters").dictionary(value.opaque)}
	if len(class.Parameters) == 0 {
		o.get("parameters").fail("is required: add at least one")
	}
	if o.isNew(class) {
		o.r.set.Classes.Attributes = append(o.r.set.Classes.Attributes, class)
	}
}

func readDriver(o object) {
	spec := o.get("spec").fields("attachRequired", "podInfoOnMount", "volumeLifecycleModes", "storageCapacity", "fsGroupPolicy",
		"tokenRequests", "requiresRepublish", "seLinuxMount", "nodeAllocatableUpdatePeriodSeconds", "serviceAccountTokenInSecrets",
		"preventPodSchedulingIfMissing", "podInfoOnMountVersion")
	attach := spec.get("attachRequired")
	settings := volume.DriverSettings{
		SkipAttach:     attach.present() && !attach.bool(),
		WorkloadInfo:   spec.get("podInfoOnMount").bool() || spec.get("podInfoOnMountVersion").text() != "",
		Republish:      spec.get("requiresRepublish").bool(),
		SELinuxMount:   spec.get("seLinuxMount").bool(),
		TokensInSecret: spec.get("serviceAccountTokenInSecrets").bool(),
	}
	if policy := spec.get("fsGroupPolicy").oneOf("ReadWriteOnceWithFSType", "File", "None"); policy != "ReadWriteOnceWithFSType" {
		settings.FSGroupPolicy = volume.FSGroupPolicy(policy) // the default has one spelling, so that repeats compare equal
	}
	var modes []string
	for _, mode := range spec.get("volumeLifecycleModes").list() {
		modes = append(modes, mode.required().oneOf("Persistent", "Ephemeral"))
	}
	settings.Ephemeral = slices.Contains(modes, "Ephemeral")
	settings.NoPersistent = settings.Ephemeral && !slices.Contains(modes, "Persistent")
	for _, item := range spec.get("tokenRequests").list() {
		m := item.fields("audience", "expirationSeconds")
		request := volume.TokenRequest{Audience: m.get("audience").text()}
		if seconds := m.get("expirationSeconds"); seconds.present() {
			var err error
			if request.ExpirationSeconds, err = strconv.ParseInt(seconds.text(), 10, 64); err != nil || request.ExpirationSeconds < 0 {
				seconds.fail("must be a whole number of seconds, such as 3600")
			}
		}
		settings.TokenRequests = append(settings.TokenRequests, request)
	}
	o.readSidecarFlags(&settings)
	if o.isNew(settings) {
		o.r.set.Drivers[o.name] = settings
	}
}

func readProvisioner(o object) {
	spec := o.get("spec").fields("pluginInfo", "features", "answers")
	info := spec.get("pluginInfo").fields("name", "version")
	p := capability.Provisioner{Name: o.name, Version: info.get("version").text(), Features: map[capability.Feature]capability.Answer{}}
	if name := info.get("name"); name.present() {
		p.Name = name.driver()
	}
	answer := func(v value, verdict capability.Verdict, says string, features ...capability.Feature) {
		for _, feature := range features {
			p.Features[feature] = capability.Answer{Verdict: verdict, Reason: fmt.Sprintf("%s sets %s to %s", o.r.object, v.path, says)}
		}
	}
	flag := func(v value, features ...capability.Feature) {
		if v.bool() {
			answer(v, capability.Yes, "true", features...)
		} else if v.present() {
			answer(v, capability.No, "false", features...)
		}
	}
	features := spec.get("features").fields("topology", "volume", "snapshot")
	volumes := features.get("volume").fields("create", "attach", "list", "clone", "stats", "expandMode")
	snapshots := features.get("snapshot").fields("create", "list")
	flag(features.get("topology"), capability.Topology)
	for _, feature := range []capability.Feature{capability.Create, capability.Attach, capability.List, capability.Clone, capability.Stats} {
		flag(volumes.get(string(feature)), feature)
	}
	flag(snapshots.get("create"), capability.Snapshot, capability.Restore)
	flag(snapshots.get("list"), capability.SnapshotList)
	expand := volumes.get("expandMode")
	switch mode := expand.oneOf("UNKNOWN", "OFFLINE", "ONLINE"); mode {
	case "ONLINE":
		answer(expand, capability.Yes, mode, capability.Expand, capability.ExpandOnline)
	case "OFFLINE":
		answer(expand, capability.Yes, mode, capability.Expand)
		answer(expand, capability.No, mode, capability.ExpandOnline)
	}

	var names []string
	for _, feature := range capability.Features() {
		names = append(names, string(feature))
	}
	answers := spec.get("answers").fields(names...)
	for _, e := range answers.entries {
		m, feature := answers.item(e).fields("answer", "reason", "unreachable"), capability.Feature(e.key)
		verdict := m.get("answer").required().verdict()
		answer(m.value, verdict, string(verdict), feature)
		if reason := m.get("reason").literal(); reason != "" {
			p.Features[feature] = capability.Answer{Verdict: verdict, Reason: reason}
		}
	}
	// Two entries clash if they speak for one provisioner, whatever the objects are called.
	o.r.object = fmt.Sprintf("ProvisionerCapability for %q", p.Name)
	if o.isNew(p) {
		o.r.set.Classes.Provisioners = append(o.r.set.Classes.Provisioners, p)
	}
}

// verdict takes true and false too, which other YAML tools make of a bare yes and no.
func (v value) verdict() capability.Verdict {
	switch strings.ToLower(v.text()) {
	case "yes", "true":
		return capability.Yes
	case "no", "false":
		return capability.No
	case "unknown":
	default:
		v.fail("must be yes, no or unknown")
	}
	return capability.Unknown
}
