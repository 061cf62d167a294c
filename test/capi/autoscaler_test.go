package capi

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// documentedCommand returns the shell block of a page in docs that starts with some text.
func documentedCommand(t *testing.T, page, start string) string {
	text := string(must(os.ReadFile(root + "/docs/" + page)))
	match := regexp.MustCompile("(?s)```sh\n(" + regexp.QuoteMeta(start) + ".*?)```").FindStringSubmatch(text)
	require.NotNil(t, match, "%s has no command that starts with %q", page, start)
	return match[1]
}

func TestTheAutoscalerCanReadTemplates(t *testing.T) {
	t.Parallel()
	l := bareLab(t, shared)
	output, code := l.run("sh", "-c", documentedCommand(t, "cluster-api.md", "kubectl create clusterrolebinding"))
	require.Zero(t, code, output)

	canI := func(verb, resource string) string {
		return l.kubectl("auth", "can-i", verb, resource, "--as", "system:serviceaccount:kube-system:cluster-autoscaler")
	}
	for _, verb := range []string{"get", "list", "watch"} {
		l.awaitMatch("the right to "+verb, "yes", func() string { return canI(verb, "lathemachinetemplates") })
	}
	assert.Equal(t, "no\n", canI("patch", "lathemachinetemplates"))
	assert.Equal(t, "no\n", canI("get", "lathemachines"))
}
