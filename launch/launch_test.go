package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volkit/volkit/node"
	"github.com/volkit/volkit/volume"
)

func readText(t *testing.T, text string) ([]string, error) {
	path := filepath.Join(t.TempDir(), "env")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return readEnvFile(path)
}

func TestEnvFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "KEY=pa$$w#rd=é\\n\nEMPTY=\n"
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		clean, "\ufeff" + clean, string(wide), strings.TrimSpace(clean), strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "\r"),
		"# a comment\n\n  export KEY = 'pa$$w#rd=é\\n'  \nEMPTY=\"\"\n",
	} {
		environment, err := readText(t, text)
		require.NoError(t, err, "%q", text)
		assert.Equal(t, []string{`KEY=pa$$w#rd=é\n`, "EMPTY="}, environment, "%q", text)
	}
}

func TestADoubtfulLineIsNamedAndNotQuoted(t *testing.T) {
	for _, line := range []string{
		"hunter2", "KEY: hunter2", `KEY="hunter2`, "KEY=hunter2 # mine", "KEY=hunter2\x00", "=hunter2", `KEY="`,
		`KEY="hunter2" # mine`, `KEY="hunter2" # say "hi"`, `KEY='hunter2' # the admins'`, `KEY="hunter2" B="2"`, "KEY= # hunter2",
	} {
		_, err := readText(t, "A=1\n"+line+"\n")
		require.ErrorIs(t, err, volume.ErrInvalid, line)
		assert.Contains(t, err.Error(), "line 2")
		assert.NotContains(t, err.Error(), "hunter2")
	}
	_, err := readText(t, "A="+strings.Repeat("x", maxEnvFile))
	assert.ErrorContains(t, err, "the limit")
}

func TestQuotesAndHashesThatAreNotInDoubt(t *testing.T) {
	environment, err := readText(t, `A='{"a": "b"} # c'`+"\n"+`B=a"b'c"`+"\nC=#c\n")
	require.NoError(t, err)
	assert.Equal(t, []string{`A={"a": "b"} # c`, `B=a"b'c"`, "C=#c"}, environment)
}

func TestUsersTextStaysText(t *testing.T) {
	p := node.AddedProcess{Root: "/srv/a b/%h$HOME\"\n{node}"}
	p.Name, p.NodeName, p.Args = "x", "{root}", []string{"--root={root}", "{node}", `{"json": "$HOME"}`}
	assert.Equal(t, []string{"--root=" + p.Root, "{root}", `{"json": "$HOME"}`}, arguments(p))
	assert.Contains(t, unitText("/bin/volkit", p), "\n"+`ExecStart="/bin/volkit" "--root" "/srv/a b/%%h$$HOME\"\n{node}" "drivers" "run" "x"`+"\n")
}

func TestEachProcessHasAUnitOfItsOwn(t *testing.T) {
	assert.Equal(t, "volkit-driver-ebs-node", instance(node.DefaultRoot, "ebs", node.RoleNode))
	assert.NotEqual(t, instance(node.DefaultRoot, "ebs", node.RoleNode), instance(node.DefaultRoot, "ebs-node", ""))
	assert.NotEqual(t, instance("/a", "ebs", ""), instance("/b", "ebs", ""))
}
