package ledger

import (
	"context"
	"fmt"

	"github.com/llamada/llamada/internal/billing/db"
	"github.com/llamada/llamada/internal/billing/money"
)

// An Audit is the result of checking the ledger's invariants. The ledger is consistent if there are no violations.
type Audit struct {
	Violations []string `json:"faults"`
	Totals
	RecordCount int64 `json:"call_lines"`

	// Expired holds belong to a gateway that crashed. Any running gateway releases them.
	HoldCount        int64        `json:"holds"`
	ExpiredHoldCount int64        `json:"expired_holds"`
	Held             money.Amount `json:"held"`
}

// A violation is a row that fails an invariant, with the two amounts that disagree.
type violation struct {
	subject          string
	actual, expected money.Amount
}

func (v *violation) Columns() []any { return []any{&v.subject, &v.actual, &v.expected} }

// Each invariant's query selects a subject, its actual amount and its expected amount, as columns a, b and c.
var invariants = []struct{ query, violatedIf, message string }{
	{`SELECT id AS a, balance AS b, ` + buildSumSQL("amount", "credits WHERE account = accounts.id") + ` - carried - ` +
		buildSumSQL("cost", "calls WHERE account = accounts.id") + ` AS c FROM accounts`,
		`b <> c OR b < 0`, "%s has a balance of %v, and its credits less its charges are %v"},
	{`SELECT id AS a, ` + buildSumSQL("amount", "holds WHERE account = accounts.id") + ` AS b, balance AS c FROM accounts`,
		`b > c`, "%s has %v held, and a balance of only %v"},
	{`SELECT id AS a, spent + ` + buildSumSQL("amount", "holds WHERE account = api_keys.account AND key_id = api_keys.id") +
		` AS b, cap AS c FROM api_keys`,
		`b > c`, "%s has spent or holds %v, past its cap of %v"},
	{`SELECT id AS a, held AS b, ` + buildSumSQL("amount", "holds WHERE account = accounts.id") + ` AS c FROM accounts
		UNION ALL SELECT id, held, ` + buildSumSQL("amount", "holds WHERE account = api_keys.account AND key_id = api_keys.id") +
		` FROM api_keys WHERE cap IS NOT NULL`,
		`b <> c`, "%s counts %v as held, and its holds add up to %v"},
	{`SELECT 'erased calls' AS a, ` + buildSumSQL("carried", "accounts") + ` AS b, ` + buildSumSQL("cost", "days") + ` AS c`,
		`b <> c`, "%s cost %v by account, and %v by day"},
	{`SELECT account AS a, CAST(SUM(amount) AS BIGINT) AS b, CAST(SUM(cost) AS BIGINT) AS c
		FROM (SELECT account, amount, 0 AS cost FROM credits UNION ALL SELECT account, 0, cost FROM calls) entries
		WHERE NOT EXISTS (SELECT 1 FROM accounts WHERE id = entries.account) GROUP BY account`,
		`TRUE`, "%s is not an account, and has credits of %v and charges of %v"},
	{`SELECT p.id AS a, COALESCE(c.amount, 0) AS b, CASE WHEN state = 'credited' THEN p.amount ELSE -p.amount END AS c
		FROM payments p LEFT JOIN addresses USING (address)
		LEFT JOIN credits c ON c.id = 'payment:' || p.id || '#' || CAST(postings AS TEXT) AND c.account = addresses.account
		WHERE postings > 0 OR state = 'credited'`,
		`b <> c`, "the payment %s was last posted to its address's account as %v, not %v"},
	{`SELECT account AS a, CAST(SUM(posted) AS BIGINT) AS b, CAST(SUM(paid) AS BIGINT) AS c
		FROM (SELECT account, amount AS posted, 0 AS paid FROM credits WHERE id LIKE 'payment:%'
			UNION ALL SELECT account, 0, amount FROM payments JOIN addresses USING (address) WHERE state = 'credited') entries
				GROUP BY account`,
		`b <> c`, "%s has been credited %v for payments of %v"},
	{`SELECT id AS a, ` + buildDebtSQL("accounts.id") +
		` AS b, 0 AS c FROM accounts WHERE NOT EXISTS (SELECT 1 FROM debtors WHERE account = accounts.id)`,
		`b <> c`, "%s owes %v for reversed payments, and is not listed as a debtor, so it should owe %v"},
}

// Audit checks a snapshot of the ledger, without blocking the gateways' writes.
func (l Ledger) Audit(ctx context.Context) (Audit, error) {
	audit := Audit{Violations: []string{}}
	err := l.DB.Read(ctx, func(tx *db.Tx) error {
		for _, invariant := range invariants {
			violations, err := db.QueryRows[violation](tx, `SELECT a, b, c FROM (`+invariant.query+`) checked WHERE `+invariant.violatedIf)
			if err != nil {
				return err
			}
			for _, v := range violations {
				audit.Violations = append(audit.Violations, fmt.Sprintf(invariant.message, v.subject, v.actual, v.expected))
			}
		}
		if err := audit.readTotals(tx); err != nil {
			return err
		}
		return tx.QueryRow(`SELECT (SELECT COUNT(*) FROM calls), (SELECT COUNT(*) FROM holds), (SELECT COUNT(*) FROM holds
			WHERE expires <= $1), `+buildSumSQL("amount", "holds"),
			db.Args(l.Now().Unix()), &audit.RecordCount, &audit.HoldCount, &audit.ExpiredHoldCount, &audit.Held)
	})
	return audit, err
}
