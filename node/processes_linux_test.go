package node_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/node"
)

func TestTheFirstFormatOfAnAddedDriverStillOpens(t *testing.T) {
	var cfg node.Config
	cfg.Root = "../testdata/roots/v1"
	found, err := node.NewClient(cfg).DriverProcesses("ebs")
	require.NoError(t, err)
	assert.Equal(t, "ebs.csi.aws.com", found[0].Driver)
	assert.Equal(t, node.DriverProcess{
		Name: "ebs", Role: node.RoleController, Args: []string{"controller", "--endpoint={endpoint}"},
		EnvFile: "/etc/volkit/aws.env", Image: "localhost/ebs", Engine: "podman", NodeName: "n1",
	}, found[0].DriverProcess)
}
