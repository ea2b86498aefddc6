"""The mappings of Segment's, Google Analytics 4's and Snowplow's e-commerce events."""

from typing import NamedTuple


class Preset(NamedTuple):
    fields: dict[str, str | list[str]]
    actions: dict[str, str]


_SEGMENT = Preset(
    {
        "user": ["userId", "anonymousId", "previousId"],
        "item": [
            "properties.products[].product_id",
            "properties.products[].sku",
            "properties.product_id",
            "properties.sku",
        ],
        "action": "event",
        "time": ["timestamp", "originalTimestamp"],
        "rating": "properties.rating",
        "session": ["properties.order_id", "context.sessionId"],
        "quantity": ["properties.products[].quantity", "properties.quantity"],
    },
    {
        "Product Clicked": "click",
        "Product Viewed": "view",
        "Product Added": "cart",
        "Product Removed": "remove_from_cart",
        "Checkout Started": "checkout",
        "Order Completed": "purchase",
        "Order Refunded": "refund",
        "Order Cancelled": "refund",
        "Product Added to Wishlist": "favourite",
        "Product Removed from Wishlist": "unfavourite",
        "Wishlist Product Added to Cart": "cart",
        "Product Shared": "share",
        "Product Reviewed": "rate",
    },
)

# A row of the BigQuery export, and then a body of the Measurement Protocol.
_GA4 = Preset(
    {
        "user": ["user_id", "user_pseudo_id", "client_id", "app_instance_id"],
        "item": ["items[].item_id", "events[].params.items[].item_id"],
        "action": ["event_name", "events[].name"],
        "time": ["event_timestamp", "events[].timestamp_micros", "timestamp_micros"],
        "session": [
            "ecommerce.transaction_id",
            "event_params[key=ga_session_id].value.int_value",
            "events[].params.transaction_id",
            "events[].params.session_id",
        ],
        "quantity": ["items[].quantity", "events[].params.items[].quantity"],
    },
    {
        "select_item": "click",
        "view_item": "view",
        "add_to_cart": "cart",
        "remove_from_cart": "remove_from_cart",
        "add_to_wishlist": "favourite",
        "begin_checkout": "checkout",
        "purchase": "purchase",
        "refund": "refund",
        "login": "merge",
        "sign_up": "merge",
    },
)

_SHOP = "com_snowplowanalytics_snowplow_ecommerce"
_SNOWPLOW = Preset(
    {
        "user": ["user_id", "domain_userid"],
        "item": [f"contexts_{_SHOP}_product_1[].id", "ti_sku"],
        "action": [f"unstruct_event_{_SHOP}_snowplow_ecommerce_action_1.type", "event"],
        "time": ["derived_tstamp", "collector_tstamp"],
        "session": [
            f"contexts_{_SHOP}_transaction_1[].transaction_id",
            f"contexts_{_SHOP}_refund_1[].transaction_id",
            "ti_orderid",
            "domain_sessionid",
        ],
        "quantity": [f"contexts_{_SHOP}_product_1[].quantity", "ti_quantity"],
    },
    {
        "list_click": "click",
        "product_view": "view",
        "add_to_cart": "cart",
        "remove_from_cart": "remove_from_cart",
        "transaction": "purchase",
        "transaction_item": "purchase",
        "refund": "refund",
    },
)

PRESETS = {"segment": _SEGMENT, "ga4": _GA4, "snowplow": _SNOWPLOW}
