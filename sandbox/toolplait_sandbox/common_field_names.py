"""Words that are usually field names rather than data. A trailing "s" is removed, as in `extract_tokens`."""

_FIELD_NAME_TEXT = """
    id ids uuid key name title label description summary text body content message note comment reason detail info
    type kind status state code category class group role level priority severity tag flag version format mode scope
    count total sum amount price cost balance currency quantity qty rate ratio percent score rank value unit size
    length width height depth weight min max mean median average avg limit offset page cursor next previous prev first
    last start end from to since until before after date time timestamp timezone datetime duration day week month year
    hour minute second age created updated deleted closed modified expires due at by is has can more ok success error
    warning result data item row column record entry entries list value output input response request meta metadata
    url uri link href path file folder directory filename line number index position location address street city
    country region zip postcode lat lon lng latitude longitude x y z n email phone user username login owner author
    customer account member team org organization company contact order payment invoice refund ticket issue product
    sku project repo repository branch commit sha hash ref parent child children source target node edge entity
    entities relation event task job step run tool model query filter match option setting config property properties
    attribute field schema language locale color colour image icon active enabled valid visible public private default
    subject token secret password host port method header stats usage plan tier discount tax fee subtotal
"""

COMMON_FIELD_NAMES = frozenset(word.removesuffix("s") for word in _FIELD_NAME_TEXT.split())
