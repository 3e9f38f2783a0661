package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCanSaysNoToParametersThatThePluginRefuses(t *testing.T) {
	r := kernelRig(t)
	for parameter, cause := range map[string]string{
		`poolSize: "10"`: "a pool needs at least 300Mi",
		`reserve: "yes"`: `reserve must be "true" or "false"`,
		`dir: rel`:       "dir must be an absolute path",
		`dirr: /x`:       `did you mean "dir"`,
	} {
		r.write("in.yaml", fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: bad}, provisioner: volkit/image, parameters: {%s}}", parameter))
		for _, feature := range []string{"create", "clone", "restore", "capacity"} {
			res := r.run("-f", "in.yaml", "can", "bad", feature)
			assert.Equal(t, 1, res.status, "%s, %s", parameter, feature)
			assert.True(t, strings.HasPrefix(res.stdout, "no: "), res.stdout)
			assert.Contains(t, res.stdout, cause)
		}
		r.rejects("-f in.yaml create data --class bad --size 16Mi", cause)
	}
}
