"""The published SDK's alert and notification calls, against the server at CAGED_API_URL."""

import os
import time
import unittest

from caged import Caged, CagedAPIError
from caged.types import EventPayload

client = Caged(api_key=os.environ["CAGED_API_KEY"], base_url=os.environ["CAGED_API_URL"])


class Alerts(unittest.TestCase):
    def test_rules(self):
        rules = {rule.type: rule for rule in client.alerts.list_rules()}
        self.assertEqual((len(rules), rules["budget_exceeded"].threshold), (5, 0.8))
        rule = client.alerts.update_rule(
            rules["budget_exceeded"].id, threshold=0.55, cooldown_minutes=5, channels=["slack"]
        )
        self.assertEqual((rule.threshold, rule.cooldown_minutes), (0.55, 5))
        self.assertEqual((rule.channels, rule.enabled), (["slack"], True))
        with self.assertRaisesRegex(CagedAPIError, "there is no rule"):
            client.alerts.update_rule("nothing", enabled=False)

    def test_an_alert_and_its_notification(self):
        sandbox = client.sandboxes.create(network_mode="none").id
        self.addCleanup(client.sandboxes.destroy, sandbox)
        client.events.ingest([EventPayload("error", sandbox, {"message": "it broke"})] * 10)
        deadline = time.monotonic() + 120
        while not client.alerts.list() and time.monotonic() < deadline:
            time.sleep(0.1)
        [alert] = client.alerts.list()
        self.assertEqual((alert.type, alert.sandbox_id), ("error_spike", sandbox))
        self.assertFalse(alert.resolved)
        client.alerts.resolve(alert.id)
        self.assertTrue(client.alerts.get(alert.id).resolved)

        [notification] = client.notifications.list()
        self.assertEqual((notification.alert_id, notification.read), (alert.id, False))
        self.assertIn("it broke", notification.body)
        self.assertEqual(client.notifications.unread_count(), 1)
        client.notifications.mark_all_read()
        self.assertEqual(client.notifications.unread_count(), 0)
        client.notifications.mark_read(notification.id)
        self.assertTrue(client.notifications.list()[0].read)

    def test_config(self):
        self.assertFalse(client.notifications.get_config().slack_enabled)
        config = client.notifications.update_config(
            slack_enabled=True, slack_webhook_url="http://localhost:1/made-up"
        )
        self.assertEqual((config.slack_enabled, config.slack_webhook_url), (True, None))
        config = client.notifications.update_config(channels={"slack": False})
        self.assertEqual((config.channels["slack"], config.channels["in_app"]), (False, True))


if __name__ == "__main__":
    unittest.main()
