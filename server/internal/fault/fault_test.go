package fault

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	lathev1 "github.com/cluster-api-lathe/lathe/proto/lathe/v1"
)

func TestEveryReasonHasACodeAndASeverity(t *testing.T) {
	for number, name := range lathev1.ErrorReason_name {
		if number != 0 {
			assert.NotEqual(t, codes.OK, kinds[Reason(number)].code, name)
			assert.NotZero(t, kinds[Reason(number)].severity, name)
		}
	}
}

func TestAStatusStaysSmallAndValid(t *testing.T) {
	var fields Fields
	for range 500 {
		fields.Add("field", "%s", strings.Repeat("é\xff", 5000))
	}
	status := From(fields.Err(InvalidSpec)).GRPCStatus()
	assert.Len(t, status.Details(), 2)
	assert.Less(t, proto.Size(status.Proto()), 8<<10)
}
