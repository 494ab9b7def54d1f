package yurtadm

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	tokenutil "k8s.io/cluster-bootstrap/token/util"

	"github.com/yurtadm/yurtadm/pkg/internal/cluster/history"
	"github.com/yurtadm/yurtadm/pkg/internal/image/launch"
)

// maxWordLength keeps a long list of pools or hosts from pushing the other flags out of a recorded command.
const maxWordLength = 200

var (
	secretFlagName = regexp.MustCompile(`passw|passphrase|secret|^token$|^env$`)
	plainWord      = regexp.MustCompile(`^[\pL\pN_@%+=:,./()-]+$`)
)

// enableHistory makes the command's changes appear in the cluster's history.
func enableHistory(cmd *cobra.Command) {
	isSet := func(name string) bool { return cmd.Flag(name) != nil && cmd.Flag(name).Value.String() == "true" }
	name := commandName(cmd)
	// These commands run steps, but leave the cluster as it was, or leave no cluster.
	if isSet("dry-run") || slices.Contains([]string{"backup", "preflight", "support-bundle"}, name) || (name == "reset" && isSet("all")) {
		return
	}
	// The control plane that serves these commands adds them to the history.
	if slices.Contains([]string{"node logs", "node shell", "node reboot"}, name) {
		return
	}
	cmd.SetContext(history.WithCommand(cmd.Context(), history.Command{Text: CommandText(cmd), LocalUser: history.LocalUser()}))
}

// commandName returns a command's path without the program's name, such as "pool set".
func commandName(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
}

// CommandText returns the command line of a command whose flags have been parsed, without secrets. The flags are sorted.
func CommandText(cmd *cobra.Command) string {
	words := []string{cmd.CommandPath()}
	for i, arg := range cmd.Flags().Args() {
		words = append(words, quoteWord(hideSecretArgument(commandName(cmd), i, arg)))
	}
	cmd.Flags().Visit(func(flag *pflag.Flag) { words = append(words, flagWords(flag)...) })
	return strings.Join(words, " ")
}

// hideSecretArgument hides the secret part of a token, and the VALUE of KEY=VALUE unless a slash before the "=" shows
// that it is a path or URL. "pool set" keeps only the pool, the keys, and each "KEY-", which removes a value.
func hideSecretArgument(command string, position int, arg string) string {
	switch key, _, hasValue := strings.Cut(arg, "="); {
	case command == "token delete":
		if id, _, _ := strings.Cut(arg, "."); tokenutil.IsValidBootstrapTokenID(id) {
			return id
		}
		return history.Hidden
	case hasValue && (command == "pool set" || !strings.Contains(key, "/")):
		return key + "=" + history.Hidden
	case command == "pool set" && position > 0 && !strings.HasSuffix(arg, "-"):
		return history.Hidden
	}
	return arg
}

func flagWords(flag *pflag.Flag) (words []string) {
	name, values := "--"+flag.Name, []string{flag.Value.String()}
	_, isSecretFile := flag.Value.(secretFileFlag)
	switch list, isList := flag.Value.(pflag.SliceValue); {
	case flag.Value.Type() == "bool" && values[0] == "true":
		return []string{name}
	case flag.Value.Type() == "bool":
		return []string{name + "=false"}
	case isSecretFile, flag.Value.Type() != "file" && secretFlagName.MatchString(flag.Name):
		return []string{name, history.Hidden}
	case isList:
		values = list.GetSlice()
	}
	for _, value := range values {
		words = append(words, name, quoteWord(value))
	}
	return words
}

// quoteWord hides credentials before it shortens the word, because they cannot be recognized once they are cut.
func quoteWord(word string) string {
	if word = history.Shorten(history.HideCredentials(word), maxWordLength); plainWord.MatchString(word) {
		return word
	}
	return launch.ShellQuote(word)
}
