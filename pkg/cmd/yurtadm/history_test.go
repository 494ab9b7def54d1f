package yurtadm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
)

// "planted" stands for a secret in each command.
func TestTheRecordedCommandHasNoSecret(t *testing.T) {
	password := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(password, []byte("planted"), 0o600))
	for line, want := range map[string]string{
		"init -p planted --ha --control-plane a,b --control-plane c":     "init --control-plane a,b --control-plane c --ha --passwd (hidden)",
		"join --hosts a --pool one --ssh-password-file " + password:      "join --hosts a --pool one --ssh-password-file (hidden)",
		"join a:6443 --token planted":                                    "join a:6443 --token (hidden)",
		"pool set one till.a/b=planted=x till.old- planted --no-wait":    "pool set one till.a/b=(hidden) till.old- (hidden) --no-wait",
		"token delete 07401b.planted planted":                            "token delete 07401b (hidden)",
		"image add https://bob:planted@example.com/shop:3":               "image add https://(hidden)@example.com/shop:3",
		"upgrade --pool one --daemon agent --set agent=a:2 --yes=false":  "upgrade --daemon agent --pool one --set agent=a:2 --yes=false",
		"rollout undo --pool-selector ring!=it's":                        `rollout undo --pool-selector 'ring!=it'\''s'`,
		"upgrade --waves 1 --pool " + strings.Repeat("p", 2000) + ",two": "upgrade --pool " + strings.Repeat("p", 197) + "... --waves 1",
	} {
		cmd, args, err := NewCommand().Find(strings.Fields(line))
		require.NoError(t, err)
		require.NoError(t, cmd.ParseFlags(args))
		require.Equal(t, "yurtadm "+want, CommandText(cmd))
	}
}

func TestTheHistoryEscapesControlCharacters(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printChanges(&out, []listedChange{{Change: history.Change{
		Time: time.Unix(0, 0), User: "kubernetes-admin", Client: "jürgen@pc\u202e", Command: "yurtadm apply\x1b[2K\nfake\u009b",
		Image: history.Image{Name: "site:v2", Digest: "sha256:0123456789abcdef"}, Result: history.RolloutStarted,
	}}}))
	require.Equal(t, `TIME                   USER                                 IMAGE                    RESULT            COMMAND
1970-01-01T00:00:00Z   kubernetes-admin (jürgen@pc\u202e)   site:v2 (0123456789ab)   rollout started   yurtadm apply\x1b[2K\nfake\u009b
`, out.String())
}
