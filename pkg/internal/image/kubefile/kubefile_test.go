package kubefile

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/yurtadm/yurtadm/pkg/internal/textfile"
)

func formatInstructions(t testing.TB, text string) []string {
	t.Helper()
	file, err := Parse("Kubefile", []byte(text))
	require.NoError(t, err)
	var lines []string
	for _, i := range file.Instructions {
		lines = append(lines, fmt.Sprint(i.Line, " ", i))
	}
	return lines
}

func sample(t testing.TB) string {
	data, err := os.ReadFile("testdata/Kubefile")
	require.NoError(t, err)
	return textfile.UnixLines(data)
}

func TestEveryInstructionIsReadWithItsLine(t *testing.T) {
	require.Equal(t, []string{
		`2 ARG BASE=edge-v1.36.tar`,
		`3 FROM ${BASE}`,
		`4 MAINTAINER Shop operations`,
		`5 LABEL tier=edge note="two words"`,
		`6 ENV PORT=8080 REGION=east`,
		`10 KUBERNETES v1.36.8`,
		`11 KUBEVERSION >= 1.36`,
		`12 COPY --role=control-plane ${ARCH}/bin/* /usr/local/bin/`,
		`13 ADD 'my files.tar' data/`,
		`14 RUN echo "$ARCH" > arch # for the shell`,
		`15 CONTAINER example.com/agent:1.2 ${ARCH}/agent`,
		`16 MANIFEST rbac.yaml`,
		`17 DAEMON agent.yaml`,
		`18 APP shop local://chart`,
		`19 CNI calico local://calico.yaml`,
		`20 CSI disks https://example.com/disks.yaml`,
		`21 APPENV shop 'PASSWORD=pa$word'`,
		`22 APPCMDS shop ["kubectl","apply -f ."]`,
		`23 LAUNCH calico shop`,
	}, formatInstructions(t, sample(t)))
}

func TestEquivalentEncodingsAndSpellingsParseTheSame(t *testing.T) {
	clean := sample(t)
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, "\n", "\r\n"))
		require.NoError(t, err)
		return text
	}
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"byte order mark":  "\ufeff" + clean,
		"UTF-16LE":         utf16(unicode.LittleEndian),
		"UTF-16BE":         utf16(unicode.BigEndian),
		"no final newline": strings.TrimSpace(clean),
		"trailing blanks":  strings.ReplaceAll(clean, "\n", " \t\n"),
		"indented":         strings.ReplaceAll(clean, "\n", "\n\t"),
		"lower case":       strings.NewReplacer("FROM", "from", "APPCMDS", "AppCmds").Replace(clean),
		"no-break space":   strings.ReplaceAll(clean, "DAEMON ", "DAEMON\u00a0"),
		"comments at ends": strings.NewReplacer("rbac.yaml", "rbac.yaml # why", `"shop"]`, `"shop"] # why`).Replace(clean),
	} {
		require.Equal(t, formatInstructions(t, clean), formatInstructions(t, text), name)
	}
}

func TestLegacyAndAlternativeSyntaxIsAccepted(t *testing.T) {
	for line, want := range map[string][]string{
		`ENV GREETING hello  there`:                {"GREETING=hello there"},
		`CMDS kubectl apply -f a.yaml`:             {"kubectl apply -f a.yaml"},
		`CMDS ["echo 'a'", "echo $b"]`:             {"echo 'a'", "echo $b"},
		`RUN [ "$ARCH" = arm64 ] || touch x`:       {`[ "$ARCH" = arm64 ] || touch x`},
		`COPY [ab].yaml manifests/`:                {"[ab].yaml", "manifests/"},
		`APP ["shop", "local://my chart"]`:         {"shop", "local://my chart"},
		`COPY ["$ARCH/a \"b\"", "c"]`:              {`$ARCH/a "b"`, "c"},
		`APPCMDS shop kubectl apply -f 'a b.yaml'`: {"shop", "kubectl apply -f 'a b.yaml'"},
		`LAUNCH []`: {},
	} {
		file, err := Parse("Kubefile", []byte("FROM base\n"+line))
		require.NoError(t, err, line)
		require.Equal(t, want, Texts(file.Instructions[1].Args), line)
	}
}

func TestErrorReportsLineAndSuggestsFix(t *testing.T) {
	for text, want := range map[string]string{
		"":                                         "Kubefile has no FROM",
		"COPY a b":                                 "Kubefile:1: COPY comes before FROM",
		"FROM a\n\nCOYP a b":                       `Kubefile:3: "COYP" is not an instruction: did you mean COPY?`,
		"FROM a\nWORKDIR /x":                       `Kubefile:2: "WORKDIR" is not an instruction: use one of ADD, APP`,
		"FROM a\nFROM b":                           "Kubefile:2: a Kubefile can have only one FROM",
		"FROM a AS b":                              "Kubefile:1: wrong number of arguments: write FROM",
		"FROM a\nCOPY \\\n a":                      "Kubefile:2: wrong number of arguments",
		"FROM a\nCOPY --link a b":                  "Kubefile:2: COPY has no flag --link",
		"FROM a\nRUN --mount=type=cache make":      "Kubefile:2: RUN has no flag --mount",
		"FROM a\nCOPY --chmod 755 a b":             "Kubefile:2: --chmod needs a value",
		"FROM a\nCOPY --chmod=1 --chmod=2 a b":     "Kubefile:2: --chmod is given twice",
		"FROM a\nCOPY 'a b":                        "Kubefile:2: the quote ' is not closed",
		"FROM a\nCOPY ${A%.x} b":                   "Kubefile:2: invalid variable syntax",
		"FROM a\nCOPY <<EOF /x":                    "Kubefile:2: here-documents are not supported",
		"FROM a\nENV A = b":                        `Kubefile:2: "A" is not NAME=VALUE`,
		"FROM a\nENV A=1 A=2":                      "Kubefile:2: A is set twice",
		"FROM a\nENV A=b c":                        `Kubefile:2: "c" is not NAME=VALUE`,
		"FROM a\nLABEL a=“b”":                      "Kubefile:2: the line has a curly quote",
		"FROM a\nARG A = b":                        "Kubefile:2: ",
		"FROM a\nAPP x x.yaml":                     `Kubefile:2: the source "x.yaml" must start with local://`,
		"FROM a\nAPP ../x local://x":               `Kubefile:2: "../x" is not a valid application name`,
		"FROM a\nLAUNCH [x]":                       "Kubefile:2: the list is not valid JSON",
		"FROM a\nCMDS ['ls']":                      "Kubefile:2: the list is not valid JSON",
		"FROM a\nCMDS [ \"ls\", ]":                 "Kubefile:2: the list is not valid JSON",
		"FROM a\nCMD [\"ls\"":                      "Kubefile:2: the list is not valid JSON",
		"FROM a\nLAUNCH":                           "Kubefile:2: LAUNCH has no arguments",
		"FROM a\nLAUNCH x\nENV A=b":                "Kubefile:2: LAUNCH must be the last instruction",
		"FROM a\nCMD ls\nLAUNCH x":                 "Kubefile:3: LAUNCH and CMD are mutually exclusive",
		"FROM scratch\nLAUNCH x":                   `Kubefile:2: no APP before this line is named "x"`,
		"FROM a\nCOPY \xff b":                      "Kubefile:2: the line is not valid text",
		"# escape=`\nFROM a":                       "Kubefile:1: the escape directive is not supported",
		"FROM a\n" + strings.Repeat("X\n", 30):     "and 20 more",
		"FROM a\n#" + strings.Repeat("-", maxSize): "Kubefile is larger than",
	} {
		_, err := Parse("Kubefile", []byte(text))
		require.ErrorContains(t, err, want, "%.60q", text)
	}
}

func lookup(name string) (string, bool) {
	value, ok := map[string]string{"A": "one two", "EMPTY": "", "TRICKY": `$A "\`}[name]
	return value, ok
}

func TestWordsExpandAsInAShell(t *testing.T) {
	for word, want := range map[Word]string{
		`$A/${A}`: "one two/one two", `"$A"'$A'\$A`: "one two$A$A", `$TRICKY`: `$A "\`, `"a\b\"c"`: `a\b"c`, `5$`: "5$",
		`${EMPTY:-x}${UNSET:-$A}${A:-x}`: "xone twoone two", `${A:+y}${EMPTY:+n}${UNSET:+n}`: "y", `${UNSET:-${A}}`: "one two",
	} {
		got, err := word.Expand(lookup)
		require.NoError(t, err, word)
		require.Equal(t, want, got, word)
	}
	_, err := Word("$UNSET/*").Expand(lookup)
	require.ErrorContains(t, err, "$UNSET is not set")
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	for line := range strings.Lines(sample(f)) {
		f.Add("FROM a\n" + line)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := literalWord(text).Expand(lookup)
		require.NoError(t, err)
		require.Equal(t, text, got)

		file, err := Parse("Kubefile", []byte(text))
		if err != nil {
			require.True(t, strings.HasPrefix(err.Error(), "Kubefile"), err)
			return
		}
		last := 0
		for _, i := range file.Instructions {
			require.Greater(t, i.Line, last)
			last = i.Line
			require.True(t, strings.HasPrefix(i.String(), string(i.Keyword)))
			for _, word := range i.Args {
				require.NoError(t, word.check())
			}
		}
	})
}
