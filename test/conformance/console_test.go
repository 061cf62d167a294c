package conformance

import (
	"bytes"
	"image/png"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/cluster-api-lathe/lathe/internal/testutil/wait"
	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

var consoleCases = []testCase{
	{"console/log_or_screenshot", anySite, logOrScreenshot},
	{"console/is_audited_and_leaves_nothing", simulator, consoleLeavesNothing},
}

// console waits until a machine's console shows something.
func (e *env) console(ref *lathev1.Ref) (answer *lathev1.ConsoleMachineResponse) {
	e.Helper()
	e.until("the console of "+ref.GetName(), func() string {
		var err error
		answer, err = e.api.Console(e.ctx, &lathev1.ConsoleMachineRequest{Ref: ref})
		if err != nil {
			return e.waitable(err)
		}
		return wait.Unless(answer.GetLog() != "" || answer.GetScreenshot() != nil, "it is empty")
	})
	return answer
}

func logOrScreenshot(e *env) {
	ref := e.ref("m")
	_, err := e.api.Console(e.ctx, &lathev1.ConsoleMachineRequest{Ref: ref})
	e.refused(err, "MACHINE_NOT_FOUND")
	e.run(ref)
	_, err = e.api.Console(e.ctx, &lathev1.ConsoleMachineRequest{Ref: ref, LimitBytes: 2 << 20})
	e.refused(err, "INVALID_REQUEST", "limit_bytes")

	if screenshot := e.console(ref).GetScreenshot(); screenshot != nil {
		_, err := png.Decode(bytes.NewReader(screenshot))
		assert.NoError(e, err)
		return
	}
	end, err := e.api.Console(e.ctx, &lathev1.ConsoleMachineRequest{Ref: ref, LimitBytes: 8})
	require.NoError(e, err)
	assert.True(e, end.GetTruncated())
	assert.NotEmpty(e, end.GetLog())
	assert.LessOrEqual(e, len(end.GetLog()), 8)
	assert.Contains(e, e.console(ref).GetLog(), end.GetLog())
}

func consoleLeavesNothing(e *env) {
	ref := e.ref("m")
	id, _ := e.runToTheEnd(ref, true)
	unchanged := e.requireUnchangedLater(id)
	before := e.platform.Leftovers()

	log := e.console(ref).GetLog()
	unchanged()
	assert.ElementsMatch(e, before, e.platform.Leftovers())
	assert.Regexp(e, `msg=audit .*call=MachineService/Console .*name=`+ref.GetName()+` outcome=OK`, e.api.log.String())
	if log != "" {
		assert.NotContains(e, e.api.log.String(), log[:min(len(log), 20)])
	}
}
