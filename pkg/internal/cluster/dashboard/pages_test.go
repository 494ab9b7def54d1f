package dashboard

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	apps "github.com/yurtadm/yurtadm/pkg/apis/apps/v1alpha1"
	openyurt "github.com/yurtadm/yurtadm/pkg/apis/openyurt/v1beta2"
	"github.com/yurtadm/yurtadm/pkg/internal/cluster/status"
	"github.com/yurtadm/yurtadm/pkg/internal/daemons"
	"github.com/yurtadm/yurtadm/pkg/internal/lists"
)

// shops has the healthy pool bergen, the offline pool kiel, and the pool oslo, which waits for approval.
type shops struct {
	status.Objects
	// check is the last result of yurtadm status.
	check check
	user  user
}

func newSampleCluster() *shops {
	f, agent := &shops{}, daemons.NewReference("kube-system", "agent")
	agent.BaseTemplate = &corev1.PodTemplateSpec{}
	agent.Spec.Template = agent.BaseTemplate
	agent.Spec.Subsets = []apps.Subset{{Name: "oslo", Pool: "oslo"}}
	agent.Status.Subsets = []apps.SubsetStatus{
		{Name: "oslo", Phase: apps.PhaseWaitingForApproval, Wave: 2, Waves: 3, TargetVersion: "2"},
		{Name: apps.DefaultSubset, Phase: apps.PhaseDone, TargetVersion: "1"},
	}
	f.Daemons = []daemons.Daemon{agent}
	add := func(pool, country string, ready corev1.ConditionStatus) {
		f.Pools = append(f.Pools, daemons.Pool{Name: pool, Labels: labels.Set{"country": country}})
		f.Nodes = append(f.Nodes, corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "box-" + pool, Labels: labels.Set{openyurt.NodePoolLabel: pool}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
		})
	}
	add("bergen", "no", corev1.ConditionTrue)
	add("kiel", "de", corev1.ConditionUnknown)
	add("oslo", "no", corev1.ConditionTrue)
	return f
}

func (f *shops) snapshot() *snapshot { return newSnapshot(f.Objects, &f.check, f.user, time.Now()) }

func view(t *testing.T, s *server, path string) string {
	const noOrigin = ""
	response := send(s, http.MethodGet, ownOrigin+"/view"+path, noOrigin, s.logins.browserKey, nil)
	require.Equal(t, http.StatusOK, response.Code, response.Body.String())
	return response.Body.String()
}

func (f *shops) view(t *testing.T, path string) string {
	return view(t, newTestServer(f.snapshot(), Options{}), path)
}

func TestFiltersSelectTilesAndTheWorstIsFirst(t *testing.T) {
	for query, want := range map[string]string{
		"": "kiel oslo bergen", "q=BERG": "bergen", "q=box-oslo": "oslo", "q=agent+2": "oslo", "q=nothing": "",
		"labels=country%3Dno": "oslo bergen", "labels=country%3Dno&health=healthy": "bergen", "health=problem": "kiel", "labels=%28": "",
	} {
		tiles := regexp.MustCompile(`id="pool-(\w+)"`).FindAllStringSubmatch(newSampleCluster().view(t, "/?"+query), -1)
		require.Equal(t, want, strings.Join(lists.Map(tiles, func(match []string) string { return match[1] }), " "), query)
	}
	require.Contains(t, newSampleCluster().view(t, "/?labels=%28"), "The label selector is invalid")
}

func TestWatchedObjectsReplaceOnlyTheirOwnFindings(t *testing.T) {
	f := newSampleCluster()
	f.check.Findings = []status.Finding{
		{Code: status.EtcdNoSpace, Severity: status.Problem, Cause: "etcd is full"},
		{Code: status.NodeNotReady, Severity: status.Problem, Pool: "bergen", Node: "box-bergen", Cause: "offline"},
		{Code: status.NodeDead, Severity: status.Problem, Pool: "bergen", Node: "box-bergen", Cause: "dead or unplugged"},
	}
	f.check.Pools = []status.PoolStatus{{Name: "bergen", Image: &status.ImageStatus{Name: "example.com/shop:v7"}}}
	page := f.view(t, "/")
	require.Contains(t, page, "etcd is full")
	require.Contains(t, page, "node box-kiel: offline")
	require.Contains(t, page, "Healthy on shop:v7")
}

func TestNothingIsWrongOnlyAfterACheckHasRun(t *testing.T) {
	f := &shops{}
	require.NotContains(t, f.view(t, "/"), "Nothing is wrong")
	f.check.time = time.Now()
	require.Contains(t, f.view(t, "/"), "Nothing is wrong")
	f.check.err = errors.New("the record is too new")
	page := f.view(t, "/")
	require.Contains(t, page, "the record is too new")
	require.NotContains(t, page, "Nothing is wrong")
}

func TestTextFromTheClusterAndTheAddressStaysText(t *testing.T) {
	const markup = `"><b id=injected>`
	f := newSampleCluster()
	f.Pools[2].Labels[markup], f.Nodes[2].Labels[markup], f.Nodes[2].Status.NodeInfo.OSImage = markup, markup, markup
	subset := &f.Daemons[0].Status.Subsets[0]
	subset.TargetVersion, subset.Message, subset.FailedNodes = markup, markup, []apps.NodeProblem{{Name: "box-oslo", Reason: markup}}
	escaped := url.QueryEscape(markup)
	pages := lists.Map([]string{
		"/", "/rollouts", "/pools/oslo", "/nodes/box-oslo?lines=1&unit=" + escaped, "/?q=" + escaped + "&labels=" + escaped, "/pools/" + escaped,
	}, func(path string) string { return f.view(t, path) })
	lines := httptest.NewRecorder()
	render(lines, journal{Text: markup, Err: errors.New(markup)})
	for _, page := range append(pages, lines.Body.String()) {
		require.Contains(t, page, "&lt;b")
		require.NotContains(t, page, "<b id")
	}
}

func TestAnActionRunsOnlyAsItWasConfirmed(t *testing.T) {
	f := newSampleCluster()
	approve := f.snapshot().findRollout("pool:oslo").Actions[0]
	require.Equal(t, "Approve wave 2 of agent 2 in pool oslo?", approve.Question)
	require.Equal(t, "yurtadm rollout approve --pool oslo", approve.commandLine())
	post := func(options Options) int {
		s := newTestServer(f.snapshot(), options)
		form := url.Values{"rollout": {"pool:oslo"}, "question": {approve.Question}}
		return send(s, http.MethodPost, ownOrigin+"/actions", ownOrigin, s.logins.browserKey, strings.NewReader(form.Encode())).Code
	}
	require.Equal(t, http.StatusForbidden, post(Options{ReadOnly: true}))
	f.Daemons[0].Status.Subsets[0].Wave++
	require.Equal(t, http.StatusConflict, post(Options{}))
}

func TestAStalePageKeepsItsDataAndOffersNoAction(t *testing.T) {
	s := newTestServer(newSampleCluster().snapshot(), Options{})
	require.Contains(t, view(t, s, "/rollouts"), "data-action")
	s.monitor.publishFailure(errors.New("connection refused"))
	page := view(t, s, "/rollouts")
	require.Regexp(t, `(?s)This data is stale.*connection refused.*waiting for approval`, page)
	require.NotContains(t, page, "data-action")

	s.monitor.publish(nil)
	s.monitor.publishFailure(errors.New("connection refused"))
	require.Regexp(t, `(?s)The cluster cannot be read.*connection refused`, view(t, s, "/"))
}
