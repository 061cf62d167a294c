package condition

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestTheTableHasEveryStateAndOnlyRealReasons(t *testing.T) {
	page, err := os.ReadFile("../../../docs/troubleshooting.md")
	require.NoError(t, err)
	for _, states := range []map[string]int32{lathev1.MachineState_value, lathev1.BootstrapState_value, lathev1.ClusterState_value} {
		for state, number := range states {
			assert.Equal(t, number != 0, table[state] != row{}, state)
		}
	}
	for word := range table {
		if !strings.Contains(word, "_STATE_") {
			assert.Contains(t, string(page), "`"+word+"`")
		}
	}
}

func TestWhatIsNotUnderstoodIsUnknown(t *testing.T) {
	for _, v := range []Condition{
		FromMachine(&lathev1.Machine{State: 99, Reason: "FROM_A_LATER_WORKER"}),
		FromMachine(&lathev1.Machine{State: lathev1.MachineState_MACHINE_STATE_STOPPED, Reason: "HOST_UNREACHABLE"}),
		FromError(status.Error(codes.Unavailable, strings.Repeat("é", 5000))),
		FromHealth(&lathev1.SiteHealth{Reason: "SITE_LOGIN_REFUSED"}),
	} {
		assert.Equal(t, metav1.ConditionUnknown, v.Status)
		assert.Regexp(t, `^[A-Z][a-zA-Z]+$`, v.Reason)
		assert.LessOrEqual(t, len(v.Message), maxMessage)
	}
}
