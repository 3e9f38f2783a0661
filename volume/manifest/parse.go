// Package manifest reads Kubernetes' storage objects from YAML or JSON, without Kubernetes' libraries.
//
// [Load] turns files and folders into a [Set]: the classes for a catalog, the secrets, each driver's
// settings, and the volumes, which [Set.Spec] gives by name. It is [Gather], which reads the bytes,
// and then [Parse], which needs no disk and so can run in another process.
//
// Objects of other kinds are passed over. A slip gives the right result where only one is possible,
// and otherwise an error with the file, line, field and likely mend. No error quotes a secret.
package manifest

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/volkit/volkit/internal/suggest"
	"github.com/volkit/volkit/volume"
)

const defaultNamespace = "default"

// Load gathers and parses the files and folders; "-" is the process's standard input.
func Load(paths ...string) (*Set, error) {
	files, err := Gather(os.Stdin, paths...)
	if err != nil {
		return nil, err
	}
	return Parse(files...)
}

// Parse reads the files as one set. It stops at the first fault, with an error that wraps volume.ErrInvalid.
func Parse(files ...File) (*Set, error) {
	return ParseContext(context.Background(), files...)
}

// ParseContext is [Parse], but gives up when ctx ends, with an error that wraps ctx's.
func ParseContext(ctx context.Context, files ...File) (*Set, error) {
	size := 0
	for _, file := range files {
		if size += len(file.Data); size > MaxSize {
			return nil, tooLarge(file.Name)
		}
	}
	r := &reader{ctx: ctx, set: newSet(), defined: map[string]definition{}, room: freeValues}
	for _, file := range files {
		r.file = file.Name
		r.documents(file.Data, func(doc *yaml.Node) { r.read(value{r: r}.child("", doc, doc.Line), "", "") })
		if r.err != nil {
			return nil, r.err
		}
	}
	r.set.bindClaims()
	return r.set, nil
}

// reader is the state of one Parse.
type reader struct {
	ctx      context.Context
	set      *Set
	defined  map[string]definition
	room     int    // how many more values the files may have
	aliased  int    // the bytes that aliases have added
	file     string // the file being read
	object   string // the object being read, for errors
	discreet bool   // it may be a Secret
	err      error  // the first fault
}

func (r *reader) failAt(line int, text string) {
	if r.err == nil {
		r.err = &inputError{r.file, line, text}
	}
}

// stopped reports whether there has been a fault, or the caller has given up.
func (r *reader) stopped() bool {
	if r.err == nil && r.ctx.Err() != nil {
		r.err = volume.Postpone(fmt.Errorf("reading the manifests: %w", r.ctx.Err()))
	}
	return r.err != nil
}

type definition struct {
	file    string
	line    int
	meaning any
}

// object is a document of a kind that we read.
type object struct {
	mapping
	apiVersion, namespace, name, uid string
	annotations                      map[string]string
	created                          time.Time
}

// isNew records what the object means, and reports whether it is the first of its name. A repeat must mean the same.
func (o object) isNew(meaning any) bool {
	first, again := o.r.defined[o.r.object]
	if !again {
		o.r.defined[o.r.object] = definition{o.r.file, o.line, meaning}
	} else if !reflect.DeepEqual(first.meaning, meaning) {
		o.fail("is defined differently at %s: remove or rename one", place(first.file, first.line))
	}
	return !again
}

type kind struct {
	groups     []string // today's API group, then earlier ones
	namespaced bool
	fields     string
	read       func(object)
}

var kinds = map[string]kind{
	"StorageClass": {[]string{"storage.k8s.io", "extensions"}, false,
		"provisioner parameters reclaimPolicy mountOptions allowVolumeExpansion volumeBindingMode allowedTopologies", readStorageClass},
	"VolumeAttributesClass":    {[]string{"storage.k8s.io"}, false, "driverName parameters", readAttributesClass},
	"CSIDriver":                {[]string{"storage.k8s.io", "csi.storage.k8s.io"}, false, "spec", readDriver},
	"VolumeSnapshotClass":      {[]string{"snapshot.storage.k8s.io"}, false, "driver snapshotter parameters deletionPolicy", readSnapshotClass},
	"VolumeGroupSnapshotClass": {[]string{"groupsnapshot.storage.k8s.io"}, false, "driver parameters deletionPolicy", readGroupSnapshotClass},
	"ProvisionerCapability":    {[]string{"storage.volkit.dev"}, false, "spec", readProvisioner},
	"PersistentVolume":         {[]string{""}, false, "spec", readVolume},
	"PersistentVolumeClaim":    {[]string{""}, true, "spec", readClaim},
	"Secret":                   {[]string{""}, true, "data stringData type immutable", readSecret},
}

var (
	kindNames = append(slices.Sorted(maps.Keys(kinds)), "List")
	// neighbours are real kinds whose names are not slips for ours.
	neighbours = strings.Fields(`Service Event CSINode CSIStorageCapacity VolumeAttachment StorageClassCapability
		VolumeSnapshot VolumeSnapshotContent VolumeGroupSnapshot VolumeGroupSnapshotContent`)
	ownGroups  = []string{"", "storage.k8s.io", "snapshot.storage.k8s.io", "groupsnapshot.storage.k8s.io", "storage.volkit.dev"}
	apiVersion = regexp.MustCompile(`^(?:([a-z0-9.-]+)/)?v\d+(?:(?:alpha|beta)\d+)?$`)
)

// read takes in a document or a list's item. The items of a typed list may leave out their version and kind.
func (r *reader) read(v value, version, kindName string) {
	r.object, r.discreet, v.path = "", true, ""
	if !v.present() || r.stopped() {
		return
	}
	if v.node.Kind == yaml.SequenceNode {
		for _, item := range v.list() {
			r.read(item, version, kindName)
		}
		return
	}
	m := v.mapping()
	if len(m.entries) == 0 {
		return
	}
	version, kindName = cmp.Or(m.get("apiVersion").text(), version), cmp.Or(m.get("kind").text(), kindName)
	itemKind, isList := strings.CutSuffix(kindName, "List")
	_, known := kinds[itemKind]
	switch {
	case kindName == "":
		m.get("kind").fail("is required: check its spelling and indentation, and that this file is a Kubernetes manifest")
	case !plainKey.MatchString(kindName):
		m.get("kind").fail("must be one word in ASCII letters, such as StorageClass")
	case isList && (known || itemKind == ""):
		if itemKind == "" {
			version = ""
		} else if !inGroup(m.get("apiVersion"), version, itemKind) {
			return
		}
		for _, item := range v.fields("apiVersion", "kind", "metadata", "items").get("items").list() {
			r.read(item, version, itemKind)
		}
	case !known:
		match := apiVersion.FindStringSubmatch(version)
		if match != nil && slices.Contains(ownGroups, match[1]) && !slices.Contains(neighbours, itemKind) && !isList {
			if hint := suggest.Hint(kindName, kindNames, ""); hint != "" {
				m.get("kind").fail("unknown kind: %s", hint)
			}
		}
	case inGroup(m.get("apiVersion"), version, kindName):
		r.readObject(m, version, kindName)
	}
}

// inGroup tells a kind of ours from another project's kind of the same name, and both from a slip.
func inGroup(v value, version, kindName string) bool {
	groups := kinds[kindName].groups
	match := apiVersion.FindStringSubmatch(version)
	if match != nil && slices.Contains(groups, match[1]) {
		return true
	}
	// Other projects' groups are domain names.
	if match == nil || !strings.Contains(match[1], ".") || slices.Contains(ownGroups, match[1]) || suggest.Nearest(match[1], groups) != "" {
		want := strings.TrimPrefix(groups[0]+"/v1", "/")
		if kindName == "ProvisionerCapability" {
			want += "alpha1"
		}
		v.fail("a %s needs %q", kindName, want)
	}
	return false
}

func (r *reader) readObject(m mapping, version, kindName string) {
	k := kinds[kindName]
	r.object, r.discreet = kindName, kindName == "Secret"
	top := strings.Fields(k.fields + " apiVersion kind metadata status")
	if !m.get("metadata").present() {
		m.fields(top...) // a slip here explains more than the name that is then missing
	}
	meta := m.get("metadata").fields("name", "namespace", "labels", "annotations", "uid", "creationTimestamp", "generateName",
		"selfLink", "resourceVersion", "generation", "deletionTimestamp", "deletionGracePeriodSeconds", "ownerReferences",
		"finalizers", "managedFields", "clusterName", "initializers")
	o := object{mapping: m, apiVersion: version, uid: meta.get("uid").text()}
	if name := meta.get("name").required(); kindName == "ProvisionerCapability" {
		o.name = name.text() // a provisioner's name may have a slash
	} else {
		o.name = name.name()
	}
	id := o.name
	if k.namespaced {
		o.namespace = cmp.Or(meta.get("namespace").name(), defaultNamespace)
		id = o.namespace + "/" + id
	}
	r.object = fmt.Sprintf("%s %q", kindName, id)
	m.fields(top...)
	o.annotations = meta.get("annotations").dictionary(value.annotation)
	delete(o.annotations, "kubectl.kubernetes.io/last-applied-configuration")
	if len(o.annotations) == 0 {
		o.annotations = nil
	}
	o.created = meta.get("creationTimestamp").time()
	k.read(o)
}

// time takes a space for the T too, as YAML tools rewrite times that way.
func (v value) time() time.Time {
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} {
		if t, err := time.Parse(layout, strings.Replace(v.text(), " ", "T", 1)); err == nil {
			return t.UTC()
		}
	}
	if v.present() {
		v.fail("must be a time such as 2006-01-02T15:04:05Z")
	}
	return time.Time{}
}

// annotation reads a bare True or yes on a default-class mark as "true", the only text that counts there.
func (v value) annotation() string {
	if text := v.literal(); text == "" || v.node.Style != 0 || !strings.HasSuffix(v.path, "kubernetes.io/is-default-class") {
		return text
	}
	return strconv.FormatBool(v.bool())
}

var secretKey = regexp.MustCompile(`^[\w.-]{1,253}$`)

func readSecret(o object) {
	secret := volume.Secret{}
	for _, field := range []string{"data", "stringData"} {
		m := o.get(field).mapping()
		for _, e := range m.entries {
			item := m.item(e)
			var text string
			switch {
			case !secretKey.MatchString(e.key):
				item.fail("a key may have only letters, digits, '-', '_' and '.', and needs a space after its colon")
			case field == "data":
				raw, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(item.text()), ""))
				if err != nil {
					item.fail("a value is not base64: encode it, or move it to stringData")
				}
				text = string(raw)
			case !item.present():
				item.fail(`a key has no value: put quotes around one that starts with # or &, and write "" for an empty one`)
			default:
				text = item.opaque()
			}
			secret[e.key] = text
		}
	}
	if o.isNew(secret) {
		o.r.set.Secrets[volume.SecretRef{Namespace: o.namespace, Name: o.name}] = secret
	}
}
